package config

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/input/cabundle"
)

// WithAbsolutePaths returns a copy of c with its defaults set, in which each path on this machine
// is absolute. That way it means the same when it is recorded, from any working directory.
func (c *Cluster) WithAbsolutePaths() (*Cluster, error) {
	c = c.WithDefaults()
	paths := []*string{&c.SSH.IdentityFile, &c.DistroBinary, &c.DistroImages}
	for i := range c.Registries {
		paths = append(paths, &c.Registries[i].CAFile, &c.Registries[i].CredentialsFile)
	}
	for i, entry := range c.TrustedCAs {
		if !cabundle.IsInline(entry) {
			paths = append(paths, &c.TrustedCAs[i])
		}
	}
	for i, manifest := range c.Manifests {
		if !isURL(manifest) {
			paths = append(paths, &c.Manifests[i])
		}
	}
	for i := range c.Nodes {
		paths = append(paths, &c.Nodes[i].SSH.IdentityFile)
		for j := range c.Nodes[i].ExtraMounts {
			paths = append(paths, &c.Nodes[i].ExtraMounts[j].HostPath)
		}
	}
	var problems error
	for _, given := range paths {
		resolved, err := absolute(*given)
		if err != nil {
			problems = errors.Join(problems, fmt.Errorf("the path %s: %w", *given, err))
		}
		*given = resolved
	}
	return c, problems
}

func absolute(given string) (string, error) {
	if given == "~" || strings.HasPrefix(given, "~/") {
		home, err := os.UserHomeDir()
		return filepath.Join(home, given[1:]), err
	}
	if given == "" || path.IsAbs(given) {
		return given, nil
	}
	return filepath.Abs(given)
}
