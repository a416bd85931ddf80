package nodeimage

import (
	"context"
	"fmt"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

// Distro is a distribution that has releases of only some versions of Kubernetes.
type Distro interface {
	// DefaultVersion fills in what a version lacks, if it can.
	DefaultVersion(kubeversion.Version) kubeversion.Version
	// CheckRelease makes sure that there is a release of a version.
	CheckRelease(ctx context.Context, version kubeversion.Version, arch string) error
}

// Chooses reports whether the user has asked for a version or a source.
func (r Request) Chooses() bool { return r.KubernetesVersion != "" || r.Source != "" }

// releaseVersion is what to ask of the release source. The others have only versions of their own.
func (r Request) releaseVersion(asked kubeversion.Version) kubeversion.Version {
	if r.Distro == nil {
		return asked
	}
	return r.Distro.DefaultVersion(asked)
}

// sourceFor chooses a source, and refuses one that the distribution has no release for, before anything is built.
func (b *Builder) sourceFor(ctx context.Context, request Request, arch string) (origin, error) {
	version, err := request.validate()
	if err != nil {
		return origin{}, err
	}
	if arch != "amd64" && arch != "arm64" {
		return origin{}, fmt.Errorf("node images and bundles cannot be built for %q; choose amd64 or arm64", arch)
	}
	from, err := b.chooseSource(ctx, request, version, arch)
	if err != nil || request.Distro == nil {
		return from, err
	}
	return from, request.Distro.CheckRelease(ctx, from.version, arch)
}
