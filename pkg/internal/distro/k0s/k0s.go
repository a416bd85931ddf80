// Package k0s is what sets k0s apart among the single-binary distributions.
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
	controllerUnit = "k0scontroller.service"
	workerUnit     = "k0sworker.service"
	usualJoinPort  = 9443
)

const perNode = "kindlike sets it for each node"

var owned = map[string]string{
	"spec.api.address":                       perNode,
	"spec.storage.etcd.peerAddress":          perNode,
	"spec.api.externalAddress":               "it is the API load balancer, or on hosts, controlPlaneEndpoint",
	"spec.api.onlyBindToAddress":             "kindlike reaches the API on each node's loopback",
	"spec.storage.type":                      "kindlike needs etcd on the controllers",
	"spec.storage.kine":                      "kindlike needs etcd on the controllers",
	"spec.storage.etcd.externalCluster":      "kindlike needs etcd on the controllers",
	"spec.network.nodeLocalLoadBalancing":    "kindlike has its own API load balancer",
	"spec.network.controlPlaneLoadBalancing": "kindlike has its own API load balancer",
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
		PKILayout: distro.PKILayout{
			Dir: dataDir + "/pki", Server: "ca", ServerName: caName, Client: "ca", Etcd: "etcd/ca", AccountKey: "sa",
		},
		dataDir: dataDir, overlay: overlay, networking: settings.Networking,
		joinPort: cmp.Or(given.Spec.API.K0sAPIPort, usualJoinPort),
	}
	wipe := []string{"sh", "-c", string(embedded.Read("distro/k0s-wipe.sh")), "sh"}
	f.layout = singlebinary.Layout{
		Name: string(config.K0s), VersionArgument: "version", AdminKubeconfig: dataDir + "/pki/admin.conf",
		ImageDir: dataDir + "/images", Socket: "/run/k0s/containerd.sock",
		EtcdDir: dataDir + "/etcd", ConfigPaths: []string{configPath}, WatchComponents: watchComponents,
		ReadFromAPI: workerSettings,
		HostRequirements: node.HostRequirements{
			APIPort: cmp.Or(given.Spec.API.Port, distro.APIPort), Ports: []int{f.joinPort},
			Services:       map[config.Role]string{config.ControlPlane: controllerUnit, config.Worker: workerUnit},
			OwnContainerd:  settings.DistroContainerd == config.EmbeddedContainerd,
			Paths:          []string{"/run/k0s", "/usr/libexec/k0s", "/root/.cache/helm", "/root/.config/helm"},
			Contents:       []string{dataDir, "/etc/k0s"},
			UpdateServices: renewalCommand(dataDir),
			ForwardsIPv6:   true,
			Mounts:         []string{"/run/k0s/"},
			InstallMarkers: []string{
				dataDir + "/bin", dataDir + "/pki", usualDataDir + "/bin", configPath, tokenPath,
				singlebinary.UnitDir + controllerUnit, singlebinary.UnitDir + workerUnit,
			},
			Wipe: append(wipe, slices.Compact([]string{dataDir, usualDataDir})...),
		},
	}
	f.layout.HostRequirements = distro.WithKubernetes(f.layout.HostRequirements, settings)
	return &singlebinary.Driver{Flavor: f, Layout: f.layout, Report: report}, nil
}

// DeleteNode also deletes the objects that k0s keeps for a controller.
func (*flavor) DeleteNode(ctx context.Context, api *kube.Client, name string) error {
	controlNodes := schema.GroupVersion{Group: "autopilot.k0sproject.io", Version: "v1beta2"}.WithResource("controlnodes")
	etcdMembers := schema.GroupVersion{Group: "etcd.k0sproject.io", Version: "v1beta1"}.WithResource("etcdmembers")
	return errors.Join(api.DeleteNode(ctx, name),
		api.DeleteClusterObject(ctx, controlNodes, name), api.DeleteClusterObject(ctx, etcdMembers, name))
}
