package k0s

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

// Versions are not Kubernetes' own: k0s skips some patch releases, and has made no 1.x.0 since 1.30.
func (*flavor) Versions() []kubeversion.Version {
	return []kubeversion.Version{
		{Minor: 32, Patch: "13"}, {Minor: 33, Patch: "13"}, {Minor: 34, Patch: "10"},
		{Minor: 35, Patch: "7"}, {Minor: 36, Patch: "3"}, {Minor: 37, Patch: "1"},
	}
}

// CheckVersion knows when k0s gained the last of the flags and fields that we use.
func (f *flavor) CheckVersion(v kubeversion.Version) error {
	before := func(minor int, patch uint) bool {
		if v.Minor != minor || v.Patch == "" {
			return v.Minor < minor
		}
		parsed, err := version.ParseGeneric(v.Bare())
		return err == nil && parsed.Patch() < patch
	}
	services, _ := podnetwork.ParseSubnets(f.networking.ServiceSubnet) // Render reports a bad one.
	switch {
	case before(32, 10) || (v.Minor == 33 && before(33, 6)):
		return errors.New("kindlike turns its update check off, which takes 1.32.10, 1.33.6 or 1.34")
	case f.networking.IPFamily == config.IPv6 && before(34, 2):
		return errors.New("IPv6 alone takes 1.34.2")
	case len(services) > 0 && services[0].Addr().Is6() && before(34, 1):
		return errors.New("dual-stack with IPv6 first takes 1.34.1")
	}
	return nil
}

// Release is the first that k0s made of a Kubernetes. A cluster records only the latter, so this must not change.
func (*flavor) Release(platform distro.Platform) singlebinary.Release {
	tag := platform.Version.String() + "+k0s.0"
	images := fmt.Sprintf("k0s-airgap-bundle-%s-%s", tag, platform.Arch)
	if platform.Version.Minor >= 36 {
		images = fmt.Sprintf("k0s-airgap-bundle-%s-linux-%s.tar", tag, platform.Arch)
	}
	return singlebinary.Release{
		Version: tag, Dir: "github.com/k0sproject/k0s/releases/download/" + tag,
		Checksums: "sha256sums.txt", Binary: fmt.Sprintf("k0s-%s-%s", tag, platform.Arch), Images: images,
	}
}
