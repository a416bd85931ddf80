package bundle

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/input/checksum"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

const kubeadm = "kubeadm"

// Begin starts a bundle in an empty directory. Put its files in, then call Seal.
func Begin(dir string, version kubeversion.Version, arch string, images Images) (*Bundle, error) {
	b := &Bundle{Dir: dir, Manifest: Manifest{
		FormatVersion: FormatVersion, Distribution: kubeadm, KubernetesVersion: version.String(), Arch: arch, Images: images,
	}}
	return b, makeDirs(b)
}

// Seal writes the manifest and the checksums. It fails if a file is missing.
func (b *Bundle) Seal() error {
	manifest, err := json.MarshalIndent(b.Manifest, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(b.Path(manifestFile), append(manifest, '\n'), 0o644); err != nil {
		return err
	}
	var list strings.Builder
	for _, file := range b.files() {
		sum, err := checksum.OfFile(b.Path(file))
		if err != nil {
			return err
		}
		list.WriteString(sum + "  " + file + "\n")
	}
	return os.WriteFile(b.Path(sumsFile), []byte(list.String()), 0o644)
}

// Put stores content as one of the bundle's files.
func (b *Bundle) Put(file string, content io.Reader) error {
	mode := os.FileMode(0o644)
	if _, isBinary := Binaries[file]; isBinary {
		mode = 0o755
	}
	out, err := os.OpenFile(b.Path(file), os.O_CREATE|os.O_WRONLY|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, content)
	return errors.Join(err, out.Close())
}

// Copy stores a copy of a local file, so that a change to the bundle harms nothing else.
func (b *Bundle) Copy(file, from string) error {
	content, err := os.Open(from)
	if err != nil {
		return err
	}
	defer content.Close()
	return b.Put(file, content)
}

// Unpack stores some entries of a tar archive. files maps those entries to the bundle's files.
func (b *Bundle) Unpack(archive io.Reader, files map[string]string) error {
	missing := maps.Clone(files)
	for entries := tar.NewReader(archive); len(missing) > 0; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("the archive lacks %s", strings.Join(slices.Sorted(maps.Keys(missing)), ", "))
		}
		if err != nil {
			return err
		}
		entry := path.Clean(header.Name)
		if file, ok := missing[entry]; ok && header.Typeflag == tar.TypeReg {
			if err := b.Put(file, entries); err != nil {
				return err
			}
			delete(missing, entry)
		}
	}
	return nil
}

// CopyTo copies the whole bundle into an empty directory.
func (b *Bundle) CopyTo(dir string) error {
	copied := &Bundle{Dir: dir}
	err := makeDirs(copied)
	// The checksums come last, so that a copy that is cut off is seen to be damaged.
	for _, file := range append(b.files(), sumsFile) {
		if err == nil {
			err = copied.Copy(file, b.Path(file))
		}
	}
	return err
}

func makeDirs(b *Bundle) error {
	return errors.Join(os.Mkdir(b.Path("bin"), 0o755), os.Mkdir(b.Path("cni"), 0o755), os.Mkdir(b.Path("images"), 0o755))
}
