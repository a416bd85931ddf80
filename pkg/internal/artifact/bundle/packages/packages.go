// Package packages fills bundles from Debian, conda-forge and Go modules, through their
// ordinary clients. It is for machines that reach package mirrors but no container registry.
package packages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

const (
	// Name is what users call this source.
	Name = "packages"

	newestMinor = 34
	// recipeRevision must rise when this package's code changes what a bundle holds.
	recipeRevision = "2"
)

// patches has the patch release that "1.x" means: one that conda-forge is known to have.
var patches = map[int]string{30: "3", 31: "4", 32: "3", 33: "4", 34: "3"}

// Source is one version of Kubernetes, put together from packages.
type Source struct {
	version kubeversion.Version
	arch    string
	cache   cache.Cache
}

// New returns the source for a version. The zero version is the default one.
func New(version kubeversion.Version, arch string, c cache.Cache) (*Source, error) {
	version.Minor = cmp.Or(version.Minor, newestMinor)
	if patches[version.Minor] == "" {
		return nil, fmt.Errorf("the %s source has Kubernetes 1.%d to 1.%d, not %s; "+
			"choose one of those, or the release source", Name, kubeversion.OldestMinor, newestMinor, version.Bare())
	}
	version.Patch = cmp.Or(version.Patch, patches[version.Minor])
	return &Source{version: version, arch: arch, cache: c}, nil
}

// Name returns [Name].
func (s *Source) Name() string { return Name }

// Version is the Kubernetes version that the source provides.
func (s *Source) Version() kubeversion.Version { return s.version }

// Key changes whenever the recipe does.
func (s *Source) Key() string {
	systems := fmt.Sprint(nodeSystem(), proxySystem)
	return cache.Key(recipeRevision, embedded.Key("parts"), s.version.String(), s.arch, systems)
}

// Check makes sure that this machine has the package clients.
func (s *Source) Check(context.Context) error {
	if runtime.GOOS != "linux" {
		return fmt.Errorf("the %s source works only on Linux; use the release source, or a bundle made elsewhere", Name)
	}
	var missing []string
	for _, tool := range []string{"mmdebstrap", "go", condaClient()} {
		if _, err := exec.LookPath(tool); err != nil {
			missing = append(missing, tool)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the %s source needs %s; install what is missing (mmdebstrap is a Debian package; "+
			"for micromamba see https://mamba.readthedocs.io)", Name, strings.Join(missing, " and "))
	}
	return nil
}

// parts are the places of what a bundle is put together from.
type parts struct {
	kubernetes, nodeBinaries, etcdBinaries string
	nodeSystem, proxySystem                string
}

// Fill builds a bundle in an empty directory.
func (s *Source) Fill(ctx context.Context, dir string) error {
	// Kubernetes comes first: a version that does not exist should not cost a long compile.
	conda := filepath.Join(dir, "conda")
	if err := s.installKubernetes(ctx, conda); err != nil {
		return err
	}
	p := parts{kubernetes: filepath.Join(conda, "bin")}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		p.nodeBinaries, err = s.compile(groupCtx, nodeModule)
		if err == nil {
			p.etcdBinaries, err = s.compile(groupCtx, s.etcdModule())
		}
		return err
	})
	group.Go(func() (err error) {
		p.nodeSystem, err = s.rootFS(groupCtx, nodeSystem())
		if err == nil {
			p.proxySystem, err = s.rootFS(groupCtx, proxySystem)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return s.cache.Report.Step("Packing Kubernetes "+s.version.String(), func() error {
		return errors.Join(s.assemble(ctx, dir, p), os.RemoveAll(conda))
	})
}

func (s *Source) assemble(ctx context.Context, dir string, p parts) error {
	names, err := s.Images()
	if err != nil {
		return err
	}
	b, err := bundle.Begin(dir, s.version, s.arch, names)
	if err != nil {
		return err
	}
	err = errors.Join(b.Copy(bundle.RootFS, p.nodeSystem), addRunc(b, filepath.Dir(p.kubernetes)))
	for file := range bundle.Binaries {
		switch binary := path.Base(file); {
		case strings.HasPrefix(binary, "kube"):
			err = errors.Join(err, b.Copy(file, filepath.Join(p.kubernetes, binary)))
		case binary != "runc":
			err = errors.Join(err, b.Copy(file, filepath.Join(p.nodeBinaries, binary)))
		}
	}
	if err != nil {
		return err
	}
	if err := writeImages(ctx, b, p); err != nil {
		return err
	}
	return b.Seal()
}
