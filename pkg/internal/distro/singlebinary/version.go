package singlebinary

import (
	"debug/elf"
	"fmt"
	"regexp"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

// versionPattern finds a distribution's version, and in it Kubernetes' and the distribution's name.
var versionPattern = regexp.MustCompile(`(v1\.\d+\.\d+)\S*\+(k\ds)\S*`)

// checkUsable refuses a release that would refuse our flags or config.
func (d *Driver) checkUsable(version kubeversion.Version) error {
	if err := d.CheckVersion(version); err != nil {
		return fmt.Errorf("%s %s is too old: %w; choose a later --kubernetes-version or --distro-binary, such as %s",
			d.Layout.Name, version.Bare(), err, d.choices())
	}
	return nil
}

// checkVersions judges what a new cluster would run, as far as that is known before a node has the binary.
func (d *Driver) checkVersions(cluster distro.Cluster) error {
	binary := cluster.Config.DistroBinary
	if linked, known := linkedVersion(binary, d.Layout.Name); known {
		if err := d.checkUsable(linked); err != nil {
			return err
		}
	}
	for _, member := range cluster.Members {
		version := member.Version
		// A binary of the user's need only be of the node's minor version.
		if binary != "" {
			version.Patch = ""
		}
		if err := d.checkUsable(version); err != nil {
			return err
		}
	}
	return nil
}

// linkedVersion reads a binary's version without running it, which this machine may be unable to do.
// Go's linker sets it as a string variable: an address and a length among the binary's data.
func linkedVersion(binary, name string) (version kubeversion.Version, known bool) {
	file, err := elf.Open(binary)
	if err != nil {
		return version, false
	}
	defer file.Close()
	variables, constants := file.Section(".data"), file.Section(".rodata")
	if variables == nil || constants == nil || constants.ReaderAt == nil {
		return version, false
	}
	data, err := variables.Data()
	if err != nil {
		return version, false
	}
	const word, shortest, longest = 8, 12, 40
	versions := map[string]bool{}
	for ; len(data) >= 2*word; data = data[word:] {
		offset, length := file.ByteOrder.Uint64(data)-constants.Addr, file.ByteOrder.Uint64(data[word:])
		if offset >= constants.Size || length < shortest || length > longest {
			continue
		}
		text := make([]byte, length)
		if _, err := constants.ReadAt(text, int64(offset)); err != nil {
			continue
		}
		found := versionPattern.FindStringSubmatch(string(text))
		if found != nil && found[0] == string(text) && found[2] == name {
			versions[found[1]] = true
			version, _ = kubeversion.Parse(found[1]) // The pattern has checked it.
		}
	}
	return version, len(versions) == 1
}
