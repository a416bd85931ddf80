// Package software puts a bundle's binaries and images on a node that is running.
package software

import (
	"cmp"
	"context"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
)

var controlPlaneOnly = []bundle.Role{bundle.APIServer, bundle.ControllerManager, bundle.Scheduler, bundle.Etcd}

// RolesOf returns the images that a node needs.
func RolesOf(role config.Role) []bundle.Role {
	return slices.DeleteFunc(slices.Clone(bundle.Roles), func(each bundle.Role) bool {
		return role != config.ControlPlane && slices.Contains(controlPlaneOnly, each)
	})
}

// Import is the import of the archives in one of a node's directories.
type Import struct {
	Dir    string
	Images bundle.Images
	// ListImages is the distribution's. It finds the binaries in Dir first.
	ListImages string
	// Snapshotter, if set, unpacks the images at once. Otherwise containerd does that on first use.
	Snapshotter string
	// SandboxImage, if set, is the name by which containerd asks for the pause image.
	SandboxImage string
	// Pin keeps the kubelet from collecting the images, which no registry may be able to give back.
	Pin bool
}

// importScript adds an alias where the distribution would pull one of our images under another tag.
const importScript = `dir=$1 unpack=$2 sandbox=$3 pause=$4 list=$5; shift 5
export CONTAINERD_NAMESPACE=k8s.io
for archive in "$dir"/*.tar; do
  [ ! -e "$archive" ] || ` + cri.ImportCommand + ` "$unpack" "$archive"
done
have=$(ctr images list --quiet)
has() { echo "$have" | grep -qxF -e "$1"; }
alias_of() { has "$2" || ! has "$1" || { ctr images tag "$1" "$2"; have="$have
$2"; }; }
alias_of "$pause" "$sandbox"
for desired in $(PATH=$dir:$PATH sh -c "$list"); do
  for ours; do
    if [ "${ours%:*}" = "${desired%:*}" ]; then alias_of "$ours" "$desired"; fi
  done
done`

// Run imports the archives, and leaves them where they are.
func (i Import) Run(ctx context.Context, n node.Node) error {
	script, unpack := node.ShellScript{Name: "images-import", Source: importScript}, "--no-unpack"
	if i.Pin {
		script.Source = cri.PinningNew(importScript)
	}
	if i.Snapshotter != "" {
		unpack = "--snapshotter=" + i.Snapshotter
	}
	pause := i.Images[bundle.Pause]
	_, err := script.Run(ctx, n, i.Dir, unpack, cmp.Or(i.SandboxImage, pause), pause, i.ListImages,
		pause, i.Images[bundle.CoreDNS], i.Images[bundle.Etcd])
	return err
}
