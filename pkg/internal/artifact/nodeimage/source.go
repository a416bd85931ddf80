package nodeimage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/packages"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/release"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

// source fills bundles.
type source interface {
	Name() string
	Version() kubeversion.Version
	Images() (bundle.Images, error)
	// Key names the content without fetching it.
	Key() string
	// Check finds out quickly whether Fill can work.
	Check(context.Context) error
	Fill(ctx context.Context, dir string) error
}

// origin is where an image's bundle comes from.
type origin struct {
	name, key string
	version   kubeversion.Version
	open      func(context.Context) (*bundle.Bundle, error)
}

// chooseSource takes the source that the request names, or else release, or packages if upstream cannot be reached.
func (b *Builder) chooseSource(ctx context.Context, r Request, v kubeversion.Version, arch string) (origin, error) {
	pinned := r.source()
	upstream, upstreamErr := release.New(r.releaseVersion(v), arch, b.Cache)
	fallback, fallbackErr := packages.New(v, arch, b.Cache)
	switch pinned {
	case "", release.Name:
		if upstreamErr != nil {
			return origin{}, upstreamErr
		}
	case packages.Name:
		if fallbackErr != nil {
			return origin{}, fallbackErr
		}
		return b.cached(fallback, arch), nil
	default:
		return directory(pinned, v, arch, r.Arch != "")
	}
	if pinned != "" || b.isLocal(ctx, upstream, arch) {
		return b.cached(upstream, arch), nil
	}

	fallbackIsLocal := fallbackErr == nil && b.isLocal(ctx, fallback, arch)
	// Behind a firewall that drops packets, asking again would slow down every create.
	err := upstream.RecentlyUnreachable()
	if err == nil || !fallbackIsLocal {
		if b.pull(ctx, b.cached(upstream, arch)) {
			return b.cached(upstream, arch), nil
		}
		check := upstream.Check
		if fallbackIsLocal || (fallbackErr == nil && fallback.Check(ctx) == nil) {
			check = upstream.Probe
		}
		err = check(ctx)
	}
	if !errors.Is(err, release.ErrUnreachable) {
		return b.cached(upstream, arch), err
	}
	if fallbackErr == nil && !fallbackIsLocal && !b.pull(ctx, b.cached(fallback, arch)) {
		fallbackErr = fallback.Check(ctx)
	}
	if fallbackErr != nil {
		return origin{}, fmt.Errorf("%w\nCheck the network and HTTPS_PROXY, or set %s and %s. Packages cannot be used: %w",
			err, release.FileMirrorVariable, release.RegistryMirrorVariable, fallbackErr)
	}
	b.Report.Notef("Taking Kubernetes %s from packages, because %v", fallback.Version(), err)
	return b.cached(fallback, arch), nil
}

// isLocal reports whether a source's image can be had without fetching its bundle.
func (b *Builder) isLocal(ctx context.Context, from source, arch string) bool {
	var have bool
	if b.Engine != nil {
		have, _ = b.Engine.HasImage(ctx, b.cached(from, arch).imageName()) // A broken engine shows in the next step.
	}
	return have || b.Cache.Has(bundleEntry(from, arch))
}

func bundleEntry(from source, arch string) string {
	return bundlePrefix(from.Version(), arch, from.Name()) + from.Key()
}

func bundlePrefix(version kubeversion.Version, arch, source string) string {
	return fmt.Sprintf("bundles/kubeadm-%s-%s-%s-", version, arch, source)
}

func (b *Builder) cached(from source, arch string) origin {
	open := func(ctx context.Context) (*bundle.Bundle, error) {
		dir, err := b.Cache.Fill(ctx, bundleEntry(from, arch), func(dir string) error {
			if err := from.Check(ctx); err != nil {
				return err
			}
			return from.Fill(ctx, dir)
		})
		if err != nil {
			return nil, err
		}
		return bundle.Open(dir)
	}
	return origin{name: from.Name(), key: from.Key(), version: from.Version(), open: open}
}

// forArch lets one directory hold a bundle for each architecture.
func forArch(dir, arch string) string {
	if info, err := os.Stat(filepath.Join(dir, arch)); err == nil && info.IsDir() {
		return filepath.Join(dir, arch)
	}
	return dir
}

func directory(dir string, requested kubeversion.Version, arch string, archPinned bool) (origin, error) {
	custom, err := bundle.Open(forArch(dir, arch))
	if err != nil {
		return origin{}, err
	}
	const remedy = "use another bundle"
	version, err := parseSupported(custom.KubernetesVersion)
	switch {
	case err != nil:
		err = fmt.Errorf("cannot be used: %w", err)
	case !requested.Matches(version):
		err = fmt.Errorf("has Kubernetes %s, not %s; leave the version out, or %s", version, requested, remedy)
	case custom.Arch != arch && archPinned:
		err = fmt.Errorf("is for %s, not %s; %s", custom.Arch, arch, remedy)
	case custom.Arch != arch:
		err = fmt.Errorf("is for %s, and the engine runs on %s; %s, or build with --arch %[1]s", custom.Arch, arch, remedy)
	}
	if err != nil {
		return origin{}, fmt.Errorf("the bundle in %s %w", dir, err)
	}
	open := func(context.Context) (*bundle.Bundle, error) { return custom, nil }
	return origin{name: CustomSource, key: custom.Key(), version: version, open: open}, nil
}
