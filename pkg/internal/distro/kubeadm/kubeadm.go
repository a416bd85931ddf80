// Package kubeadm makes and changes clusters by running kubeadm on the nodes.
//
// Control planes run the phases of "kubeadm init" on keys that the client hands them: side by side
// in a new cluster, so that etcd starts with all of its members.
// Workers are handed their certificates too, or run "kubeadm join".
package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/diagnosis"
	"github.com/kindlike/kindlike/pkg/internal/distro/jointoken"
	"github.com/kindlike/kindlike/pkg/internal/distro/kubeadm/render"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// Driver is kubeadm with one cluster's settings.
type Driver struct {
	distro.PKILayout
	settings *config.Cluster
}

var _ distro.Driver = (*Driver)(nil)

// New returns a driver for a cluster's settings.
func New(settings *config.Cluster) *Driver {
	return &Driver{settings: settings, PKILayout: distro.PKILayout{
		Dir: "/etc/kubernetes/pki", Server: "ca", Client: "ca", Etcd: "etcd/ca", More: []string{"front-proxy-ca"},
		AccountKey: "sa", RSA: settings.NoTuning,
	}}
}

// Requirements asks for a plain kubelet, which waits for the files that kubeadm writes.
func (d *Driver) Requirements() node.HostRequirements {
	return distro.WithKubernetes(node.HostRequirements{
		APIPort:     distro.APIPort,
		EtcdPorts:   []int{2381},
		Contents:    []string{"/var/lib/etcd"},
		KubeletUnit: embedded.Read("distro/kubelet.service"),
		ListImages:  `kubeadm config images list --kubernetes-version "$(kubeadm version -o short)"`,
	}, d.settings)
}

// FetchBinaries has nothing to get: a bundle has it all.
func (*Driver) FetchBinaries(context.Context, *config.Cluster, distro.Platform) (distro.Binaries, error) {
	return distro.Binaries{}, nil
}

// installer is a rendered cluster.
type installer struct {
	distro.Cluster
	rendered *render.Cluster
	// token is for the workers that run "kubeadm join".
	token jointoken.Token
}

// Render renders every member's config.
func (*Driver) Render(cluster distro.Cluster) (distro.Installer, error) {
	if !cluster.NodeImages {
		cluster.Members = slices.Clone(cluster.Members)
		for i, member := range cluster.Members {
			cluster.Members[i].Node = &proxiedHost{Node: member.Node}
		}
	}
	token := jointoken.New()
	rendered, err := render.Render(cluster, token.Reveal())
	return &installer{Cluster: cluster, rendered: rendered, token: token}, err
}

func (in *installer) of(member distro.Member) render.Node { return in.rendered.Nodes[member.Index] }

func (in *installer) Rendered() distro.Rendered { return in.rendered.Summary }

// Diagnose reads the kubelet's journal, and containerd's.
func (*Driver) Diagnose(ctx context.Context, n node.Node) string {
	return diagnosis.Of(ctx, n, "containerd", "kubelet")
}

// HoldsLease looks for the component's container.
func (*Driver) HoldsLease(ctx context.Context, n node.Node, leader kube.Leader) (bool, error) {
	running, err := cri.List(ctx, n, cri.Running)
	if err != nil {
		return false, fmt.Errorf("cannot tell whether %s runs on %s: %w",
			leader.Component, n.Name(), node.WithoutCommand(err))
	}
	return slices.ContainsFunc(running, func(c cri.Container) bool {
		return c.Metadata.Name == leader.Component && c.Created().Before(leader.Renewed)
	}), nil
}

// DeleteNode deletes the Node, which is all there is.
func (*Driver) DeleteNode(ctx context.Context, api *kube.Client, name string) error {
	return api.DeleteNode(ctx, name)
}

// ServiceRunsEtcd is false: etcd is a pod, which outlives the kubelet.
func (*Driver) ServiceRunsEtcd() bool { return false }

// StopServices stops the kubelet, which would bring its Node back, and then the control plane. An API
// server that is asked to stop takes itself out of the kubernetes Service first.
func (*Driver) StopServices(ctx context.Context, n node.Node) error {
	if err := node.Exec(ctx, n, "systemctl", "stop", "kubelet"); err != nil {
		return err
	}
	running, err := cri.List(ctx, n, cri.Running)
	return errors.Join(err, parallel.Each(running, func(c cri.Container) error {
		if c.Metadata.Name != "kube-apiserver" && !slices.Contains(kube.Elected, c.Metadata.Name) {
			return nil
		}
		return node.Exec(ctx, n, "crictl", "--timeout=1m", "stop", "--timeout=1", c.ID)
	}))
}
