package nodeimage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/packages"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/release"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

// addonSource fills the directories of add-ons.
type addonSource interface {
	Name() string
	AddonKey(config.Addon) string
	FillAddon(ctx context.Context, name config.Addon, dir string) error
}

// SourcedAddon is an add-on's software, and what to ask for to get it again.
type SourcedAddon struct {
	*bundle.Addon
	Source string
}

// Addon returns an add-on's software. Of the request, only the source and the architecture count. It needs no engine.
func (b *Builder) Addon(ctx context.Context, request Request, name config.Addon) (SourcedAddon, error) {
	pinned := request.source()
	if pinned != "" && pinned != release.Name && pinned != packages.Name {
		return addonInBundle(pinned, name, request.Arch)
	}
	from, err := b.chooseAddonSource(ctx, pinned, name, request.Arch)
	if err != nil {
		return SourcedAddon{}, err
	}
	fill := func(dir string) error { return from.FillAddon(ctx, name, dir) }
	dir, err := b.Cache.Fill(ctx, addonEntry(from, name, request.Arch), fill)
	if err != nil {
		return SourcedAddon{}, err
	}
	addon, err := bundle.OpenAddon(dir, name, request.Arch)
	return SourcedAddon{addon, from.Name()}, err
}

func addonInBundle(dir string, name config.Addon, arch string) (SourcedAddon, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return SourcedAddon{}, err
	}
	addon, err := bundle.OpenAddon(bundle.AddonDir(forArch(dir, arch), name), name, arch)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("there is no bundle with the add-on %s in %s; "+
			"make one with 'kindlike build bundle DIRECTORY --addon %[1]s', and give it as --source", name, dir)
	}
	return SourcedAddon{addon, dir}, err
}

// addonEntry is among the parts, which are pruned by their age.
func addonEntry(from addonSource, name config.Addon, arch string) string {
	return fmt.Sprintf("parts/addon-%s-%s-%s-%s", name, arch, from.Name(), from.AddonKey(name))
}

// chooseAddonSource takes the pinned source, a cached one, release, or if that is unreachable, packages.
func (b *Builder) chooseAddonSource(
	ctx context.Context, pinned string, name config.Addon, arch string,
) (addonSource, error) {
	// An add-on is the same for every version of Kubernetes.
	upstream, upstreamErr := release.New(kubeversion.Version{}, arch, b.Cache)
	fallback, fallbackErr := packages.New(kubeversion.Version{}, arch, b.Cache)
	if err := errors.Join(upstreamErr, fallbackErr); err != nil {
		return nil, err
	}
	switch {
	case pinned == packages.Name:
		return fallback, nil
	case pinned == release.Name || b.Cache.Has(addonEntry(upstream, name, arch)):
		return upstream, nil
	case b.Cache.Has(addonEntry(fallback, name, arch)):
		return fallback, nil
	case fallback.Check(ctx) != nil:
		return upstream, nil
	}
	if err := upstream.Probe(ctx); errors.Is(err, release.ErrUnreachable) {
		b.Report.Notef("Taking the add-on %s from packages, because %v", name, err)
		return fallback, nil
	}
	return upstream, nil
}
