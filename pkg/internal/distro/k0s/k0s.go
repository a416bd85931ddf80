// Package k0s is what sets k0s apart among the supervised distributions.
//
// Every controller also runs a kubelet, and so reaches pods and kubelets by itself. That makes konnectivity
// needless, and leaves the API as the only port to balance: a controller joins through one that is known to work.
package k0s

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

const (
	usualDataDir   = "/var/lib/k0s"
	configPath     = "/etc/k0s/k0s.yaml"
	tokenPath      = "/etc/k0s/k0stoken"
	containerdPath = "/etc/k0s/containerd.toml"
	usualJoinPort  = 9443
)

const perNode = "kindlike sets it for each node"

var owned = map[string]string{
	"spec.api.address":                       perNode,
	"spec.storage.etcd.peerAddress":          perNode,
	"spec.api.externalAddress":               "it is the cluster's balancer, or on hosts, controlPlaneEndpoint",
	"spec.api.onlyBindToAddress":             "kindlike reaches the API on each node's loopback",
	"spec.storage.type":                      "kindlike needs etcd on the controllers",
	"spec.storage.kine":                      "kindlike needs etcd on the controllers",
	"spec.storage.etcd.externalCluster":      "kindlike needs etcd on the controllers",
	"spec.network.nodeLocalLoadBalancing":    "kindlike has its own balancer",
	"spec.network.controlPlaneLoadBalancing": "kindlike has its own balancer",
	"spec.konnectivity":                      "konnectivity is off, since controllers reach pods by themselves",
	"spec.metricsServer":                     "k0s's metrics-server is off, and can be installed like any other",
}

type flavor struct {
	distro.PKILayout
	layout  singlebinary.Layout
	dataDir string
	// overlay is the user's config.
	overlay  patch.Object
	joinPort int
	// networking decides which releases are too old.
	networking config.Networking
}

// New returns a driver for a cluster's settings.
func New(settings *config.Cluster, report progress.Reporter) (distro.Driver, error) {
	overlay, err := singlebinary.Overlay(settings, owned)
	if err != nil {
		return nil, err
	}
	given, err := read(settings, overlay)
	if err != nil {
		return nil, err
	}
	dataDir := path.Clean(cmp.Or(settings.DistroDataDir, usualDataDir))
	f := &flavor{
		PKILayout: distro.PKILayout{Dir: dataDir + "/pki", Server: "ca", ServerName: caName, Client: "ca", Etcd: "etcd/ca", AccountKey: "sa"},
		dataDir:   dataDir, overlay: overlay, joinPort: cmp.Or(given.Spec.API.K0sAPIPort, usualJoinPort), networking: settings.Networking,
	}
	f.layout = singlebinary.Layout{
		Name: string(config.K0s), VersionArgument: "version",
		ImageDir: dataDir + "/images", Socket: "/run/k0s/containerd.sock", AdminKubeconfig: dataDir + "/pki/admin.conf",
		HostRequirements: node.HostRequirements{
			APIPort: cmp.Or(given.Spec.API.Port, distro.APIPort), Ports: []int{f.joinPort},
			Services:       map[config.Role]string{config.ControlPlane: "k0scontroller.service", config.Worker: "k0sworker.service"},
			OwnContainerd:  settings.DistroContainerd == config.EmbeddedContainerd,
			Paths:          []string{"/run/k0s", "/usr/libexec/k0s", "/root/.cache/helm", "/root/.config/helm"},
			Contents:       []string{dataDir, "/etc/k0s"},
			UpdateServices: renewalCommand(dataDir),
			ForwardsIPv6:   true,
			Mounts:         []string{"/run/k0s/"},
			InstallMarkers: []string{
				dataDir + "/bin", dataDir + "/pki", usualDataDir + "/bin", configPath, tokenPath,
				"/etc/systemd/system/k0scontroller.service", "/etc/systemd/system/k0sworker.service",
			},
			Wipe: append([]string{"sh", "-c", string(embedded.Read("distro/k0s-wipe.sh")), "sh"}, slices.Compact([]string{dataDir, usualDataDir})...),
		},
	}
	f.layout.HostRequirements = distro.WithKubernetes(f.layout.HostRequirements, settings)
	return &singlebinary.Driver{Flavor: f, Layout: f.layout, Report: report}, nil
}

// DeleteNode also deletes the objects that k0s keeps for a controller.
func (*flavor) DeleteNode(ctx context.Context, api *kube.Client, name string) error {
	return errors.Join(api.DeleteNode(ctx, name),
		api.DeleteClusterObject(ctx, schema.GroupVersionResource{Group: "autopilot.k0sproject.io", Version: "v1beta2", Resource: "controlnodes"}, name),
		api.DeleteClusterObject(ctx, schema.GroupVersionResource{Group: "etcd.k0sproject.io", Version: "v1beta1", Resource: "etcdmembers"}, name))
}
