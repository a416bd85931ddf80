package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/checksum"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
)

// addonFormat is the newest format of an add-on's directory that this kindlike knows.
const addonFormat = 1

// The files of an add-on's directory.
const (
	addonManifest = "addon.json"
	addonImage    = "image.tar"
	addonCRDs     = "crds.yaml"
)

// Addon is a directory with the software of one add-on, for one architecture. A bundle may have such directories,
// but does not list them, so an add-on changes neither its format nor the node images that are made from it.
type Addon struct {
	FormatVersion int          `json:"formatVersion"`
	Name          config.Addon `json:"name"`
	Arch          string       `json:"arch"`
	// Image is the image's full name.
	Image string `json:"image"`
	// Checksums has the SHA-256 of each other file.
	Checksums map[string]string `json:"checksums"`

	dir string
}

// AddonDir is where the bundle in dir has an add-on.
func AddonDir(dir string, name config.Addon) string {
	return filepath.Join(dir, "addons", string(name))
}

// BeginAddon starts an add-on in an empty directory. Write its image, then call Seal.
func BeginAddon(dir string, name config.Addon, arch string) *Addon {
	return &Addon{FormatVersion: addonFormat, Name: name, Arch: arch, Image: AddonImages[name], dir: dir}
}

// ImagePath is the place of the image, in the format of "docker save".
func (a *Addon) ImagePath() string { return filepath.Join(a.dir, addonImage) }

// CRDs returns the CustomResourceDefinitions that the add-on needs, as a YAML stream.
func (a *Addon) CRDs() ([]byte, error) { return os.ReadFile(filepath.Join(a.dir, addonCRDs)) }

// Seal writes the definitions and the manifest. locate returns a local copy of one of the files of [CRDFiles].
func (a *Addon) Seal(locate func(CRDFile) (path string, err error)) error {
	var stream []byte
	for _, file := range CRDFiles(a.Name) {
		path, err := locate(file)
		if err != nil {
			return err
		}
		data, err := file.read(path)
		if err != nil {
			return err
		}
		stream = fmt.Appendf(stream, "---\n%s\n", data)
	}
	if err := os.WriteFile(filepath.Join(a.dir, addonCRDs), stream, 0o644); err != nil {
		return err
	}
	var err error
	a.Checksums, err = a.checksums()
	if err != nil {
		return err
	}
	manifest, err := json.MarshalIndent(a, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(a.dir, addonManifest), append(manifest, '\n'), 0o644)
}

func (a *Addon) checksums() (sums map[string]string, err error) {
	sums = map[string]string{}
	for _, file := range []string{addonImage, addonCRDs} {
		sums[file], err = checksum.OfFile(filepath.Join(a.dir, file))
		if err != nil {
			return nil, err
		}
	}
	return sums, nil
}

// OpenAddon reads the add-on in dir, and checks its files. The error for a missing one wraps [fs.ErrNotExist].
func OpenAddon(dir string, name config.Addon, arch string) (*Addon, error) {
	path := filepath.Join(dir, addonManifest)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	a, err := format.Decode[Addon](path, data, addonFormat)
	if err != nil {
		return nil, err
	}
	a.dir = dir
	if a.Name != name || a.Arch != arch {
		return nil, fmt.Errorf("%s has the add-on %s for %s, not %s for %s; use a bundle that was built with --arch %[5]s",
			dir, a.Name, a.Arch, name, arch)
	}
	damaged := fmt.Errorf("the add-on in %s is damaged; delete it, or copy it again", dir)
	sums, err := a.checksums()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damaged
	} else if err != nil {
		return nil, err
	}
	for file, sum := range sums {
		if sum != a.Checksums[file] {
			return nil, damaged
		}
	}
	return &a, nil
}

// CopyTo copies the add-on into the bundle in dir.
func (a *Addon) CopyTo(dir string) error { return os.CopyFS(AddonDir(dir, a.Name), os.DirFS(a.dir)) }
