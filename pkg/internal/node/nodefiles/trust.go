package nodefiles

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/cabundle"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// TrustedCAsPath is in a directory of which Go programs, such as containerd, read every file.
const TrustedCAsPath = "/etc/ssl/certs/kindlike-trusted-cas.pem"

// TrustedCAs reads a config's. The config of a cluster that has been accepted, or recorded, names no files.
func TrustedCAs(cluster *config.Cluster) (cabundle.Bundle, error) {
	locate := func(i int) string { return cluster.Locate(fmt.Sprintf("trustedCAs[%d]", i)) }
	return cabundle.Read(cluster.TrustedCAs, locate)
}

// trustFiles only add to the system's directory. Its own bundle stays as it is, so there is nothing to put back.
func trustFiles(trusted cabundle.Bundle) ([]tarstream.File, error) {
	if len(trusted) == 0 {
		return nil, nil
	}
	files := []tarstream.File{{Path: TrustedCAsPath, Mode: 0o644, Data: []byte(strings.Join(trusted.PEM(), ""))}}
	for _, ca := range trusted {
		// OpenSSL, and so curl, reads all of the file that it finds under the issuer's hash.
		hash, err := cabundle.SubjectHash(ca)
		if err != nil {
			return nil, fmt.Errorf("trustedCAs: the subject %q cannot be read (%w); leave that CA out", ca.Subject, err)
		}
		link := tarstream.File{Path: path.Join(path.Dir(TrustedCAsPath), hash+".0"), Link: path.Base(TrustedCAsPath)}
		if !slices.ContainsFunc(files, func(f tarstream.File) bool { return f.Path == link.Path }) {
			files = append(files, link)
		}
	}
	return files, nil
}

// TrustLinks returns the target of each link that [Registries] makes for a config. That reports the config's problems.
func TrustLinks(cluster *config.Cluster) map[string]string {
	trusted, _ := TrustedCAs(cluster)
	files, _ := trustFiles(trusted)
	links := map[string]string{}
	for _, file := range files {
		if file.Link != "" {
			links[file.Path] = file.Link
		}
	}
	return links
}
