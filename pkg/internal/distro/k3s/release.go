package k3s

import (
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

// Versions are ones that k3s has released. It skips a few, such as 1.34.0.
func (*flavor) Versions() []kubeversion.Version {
	return []kubeversion.Version{
		{Minor: 30, Patch: "14"}, {Minor: 31, Patch: "14"}, {Minor: 32, Patch: "13"}, {Minor: 33, Patch: "13"},
		{Minor: 34, Patch: "11"}, {Minor: 35, Patch: "8"}, {Minor: 36, Patch: "4"}, {Minor: 37, Patch: "1"},
	}
}

// CheckVersion refuses none: every key that we write is older than 1.30.
func (*flavor) CheckVersion(kubeversion.Version) error { return nil }

// Release is the first that k3s made of a Kubernetes. A cluster records only the latter, so this must not change.
func (*flavor) Release(platform distro.Platform) singlebinary.Release {
	version := platform.Version.String() + "+k3s1"
	binary, images := "k3s", "k3s-airgap-images-"+platform.Arch
	if platform.Arch != "amd64" {
		binary += "-" + platform.Arch
	}
	return singlebinary.Release{
		Version: version, Dir: "github.com/k3s-io/k3s/releases/download/" + version,
		Checksums: "sha256sum-" + platform.Arch + ".txt", Binary: binary, Images: images + ".tar",
		ImageChecksums: images + ".sha256sum",
	}
}
