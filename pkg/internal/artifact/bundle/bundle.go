// Package bundle is the directory that holds everything one Kubernetes version needs on one
// architecture. Sources fill bundles; node images are made from them.
package bundle

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/input/checksum"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
)

// FormatVersion is the newest bundle format that this kindlike knows.
const FormatVersion = 1

// The files of a bundle, beside its binaries and images.
const (
	manifestFile = "bundle.json"
	sumsFile     = "SHA256SUMS"
	// RootFS is a Debian root filesystem, from which the node image starts.
	RootFS = "rootfs.tar"
)

// Binaries maps each binary of a bundle to the directory where a node has it.
var Binaries = map[string]string{
	"bin/kubeadm": "/usr/bin", "bin/kubelet": "/usr/bin", "bin/kubectl": "/usr/bin",
	"bin/containerd": "/usr/local/bin", "bin/containerd-shim-runc-v2": "/usr/local/bin",
	"bin/ctr": "/usr/local/bin", "bin/crictl": "/usr/local/bin", "bin/runc": "/usr/local/sbin",
	"cni/host-local": "/opt/cni/bin", "cni/loopback": "/opt/cni/bin",
	"cni/portmap": "/opt/cni/bin", "cni/ptp": "/opt/cni/bin",
}

// LibraryDir is where a host gets the libraries, and where the binaries that need them look first.
const LibraryDir = "/opt/kindlike/lib"

// Manifest describes a bundle.
type Manifest struct {
	FormatVersion     int    `json:"formatVersion"`
	Distribution      string `json:"distribution"`
	KubernetesVersion string `json:"kubernetesVersion"`
	Arch              string `json:"arch"`
	Images            Images `json:"images"`
	// Libraries are further files, which binaries need on a host whose own are too old. They go in [LibraryDir].
	Libraries []string `json:"libraries,omitempty"`
}

// Bundle is a bundle on disk.
type Bundle struct {
	Manifest
	Dir string

	sums string
}

// Path returns the place of a bundle's file.
func (b *Bundle) Path(file string) string { return filepath.Join(b.Dir, filepath.FromSlash(file)) }

// Key changes whenever the bundle's content does.
func (b *Bundle) Key() string { return cache.Key(b.sums) }

// Checksum returns the SHA-256 of one of an opened bundle's files.
func (b *Bundle) Checksum(file string) string { return checksum.Parse(b.sums)[file] }

// files lists what a complete bundle has checksums for.
func (b *Bundle) files() []string {
	all := slices.AppendSeq(append([]string{manifestFile, RootFS}, b.Libraries...), maps.Keys(Binaries))
	for _, role := range Roles {
		all = append(all, role.File())
	}
	slices.Sort(all)
	return all
}

// Open reads the bundle in dir, and checks every file against its checksum.
func Open(dir string) (*Bundle, error) {
	b := &Bundle{Dir: dir}
	if err := b.readManifest(); err != nil {
		return nil, err
	}
	sums, err := os.ReadFile(b.Path(sumsFile))
	b.sums = string(sums)
	if err == nil {
		err = b.verify()
	}
	if err != nil {
		files := append([]string{manifestFile, RootFS, "bin/* cni/* images/*"}, b.Libraries...)
		return nil, fmt.Errorf("the bundle in %s is damaged: %w\nDelete it or copy it again. If you changed it on purpose, "+
			"run this in it: sha256sum %s > %s", dir, err, strings.Join(files, " "), sumsFile)
	}
	return b, nil
}

func (b *Bundle) readManifest() error {
	path := b.Path(manifestFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		const remedy = "give a bundle's directory, 'release' or 'packages'"
		return fmt.Errorf("%s is not a bundle: it has no %s; %s", b.Dir, manifestFile, remedy)
	}
	if err != nil {
		return err
	}
	b.Manifest, err = format.Decode[Manifest](path, data, FormatVersion)
	if err != nil {
		return err
	}
	if b.Distribution != kubeadm {
		return fmt.Errorf("%s: the distribution is %q, and this kindlike knows only %q", path, b.Distribution, kubeadm)
	}
	for _, library := range b.Libraries {
		if library != filepath.Base(library) || !filepath.IsLocal(library) {
			return fmt.Errorf("%s: the library %q is not a file in the bundle's own directory", path, library)
		}
	}
	for _, role := range Roles {
		if b.Images[role] == "" {
			return fmt.Errorf("%s names no %s image; add it under \"images\"", path, role)
		}
	}
	return nil
}

func (b *Bundle) verify() error {
	published := checksum.Parse(b.sums)
	var wrong []string
	for _, file := range b.files() {
		sum, err := checksum.OfFile(b.Path(file))
		if err != nil {
			return err
		}
		if sum != published[file] {
			wrong = append(wrong, file)
		}
	}
	if len(wrong) > 0 {
		return fmt.Errorf("%s does not match %s", sumsFile, strings.Join(wrong, ", "))
	}
	return nil
}
