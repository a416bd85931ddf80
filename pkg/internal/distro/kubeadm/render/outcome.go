package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// Registration is what a kubelet would put in its Node object if it made that itself, and what kubeadm would add.
type Registration struct {
	Name, ProviderID    string
	Labels, Annotations map[string]string
	Taints              []corev1.Taint
}

func (d defaults) registrationOf(from nodeRegistration, kubelet kubeletConfiguration, skipped []string) Registration {
	args := from.KubeletExtraArgs
	r := Registration{Name: cmp.Or(args.get("hostname-override"), from.Name, d.member.Name()), ProviderID: args.get("provider-id")}

	r.Labels = map[string]string{corev1.LabelHostname: r.Name}
	if d.member.Desired.Role == config.ControlPlane && !slices.Contains(skipped, "mark-control-plane") {
		// One that is a worker too stays a target for load balancers.
		if r.Labels[distro.ControlPlaneTaint.Key] = ""; !d.Schedulable(d.member) {
			r.Labels[corev1.LabelNodeExcludeBalancers] = ""
		}
	}
	if d.member.Version.Minor < 34 {
		// "kubeadm upgrade" reads this.
		r.Annotations = map[string]string{"kubeadm.alpha.kubernetes.io/cri-socket": cmp.Or(from.CRISocket, CRISocket)}
	}
	maps.Copy(r.Labels, d.member.Desired.Labels)
	for _, label := range listed(args.values("node-labels")) {
		key, value, _ := strings.Cut(label, "=")
		r.Labels[key] = value
	}

	taints := slices.Concat(from.Taints, kubelet.RegisterWithTaints)
	for _, text := range listed(args.values("register-with-taints")) {
		pair, effect, _ := strings.Cut(text, ":")
		key, value, _ := strings.Cut(pair, "=")
		taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	if args.get("cloud-provider") == "external" {
		taints = append(taints, corev1.Taint{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: corev1.TaintEffectNoSchedule})
	}
	for _, taint := range taints {
		if !slices.ContainsFunc(r.Taints, func(have corev1.Taint) bool { return have.MatchTaint(&taint) }) {
			r.Taints = append(r.Taints, taint)
		}
	}
	return r
}

// marks leaves out what comes from patches. Their taints are often meant to be taken away, by a CNI plugin or a cloud provider.
func (d defaults) marks(registered Registration) record.LabelsAndTaints {
	marks := d.LabelsAndTaints(d.member)
	for key := range d.member.Desired.Labels {
		marks.Labels[key] = registered.Labels[key]
	}
	marks.Taints = slices.DeleteFunc(marks.Taints, func(taint config.Taint) bool {
		return !slices.Contains(registered.Taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
	})
	return marks
}

// listed splits the values of a flag that takes a list.
func listed(values []string) []string {
	return strings.FieldsFunc(strings.Join(values, ","), func(r rune) bool { return r == ',' || r == ' ' })
}

// conclude works out the network, and how far the cluster can get, from the patched settings.
func (r *renderer) conclude(c *Cluster, first Node, settings clusterConfiguration) error {
	manager := settings.ControllerManager.ExtraArgs
	c.Network = &podnetwork.Network{API: r.endpoint(), Tunnel: r.Tunnel, OnHosts: !r.PrivateNetwork, Proxied: !first.Skips("addon/kube-proxy")}
	c.Expected.DNSDomain = cmp.Or(settings.Networking.DNSDomain, "cluster.local")
	switch {
	case first.Skips("addon/coredns"):
		c.Expected.NoDNS = "CoreDNS is not installed"
	case !c.Network.Proxied:
		c.Expected.NoDNS = "it needs something to take kube-proxy's place"
	case slices.ContainsFunc(c.Nodes, func(n Node) bool { return n.externalCloud }):
		c.Expected.NoDNS = "it needs the external cloud provider to initialise the nodes"
	case !slices.ContainsFunc(c.Nodes, r.takesDNS):
		c.Expected.NoDNS = "taints keep CoreDNS off every node"
	}

	var podErr, serviceErr error
	c.Network.ServiceSubnets, serviceErr = podnetwork.ParseSubnets(cmp.Or(settings.Networking.ServiceSubnet, "10.96.0.0/12"))
	if pods := cmp.Or(manager.get("cluster-cidr"), settings.Networking.PodSubnet); pods != "" || !r.Config.Networking.DisableDefaultCNI {
		c.Network.PodSubnets, podErr = podnetwork.ParseSubnets(pods)
	}
	if err := errors.Join(podErr, serviceErr); err != nil {
		return fmt.Errorf("a %s patch leaves a subnet invalid: %w", clusterKind, err)
	}
	if r.Config.Networking.DisableDefaultCNI {
		c.Expected.NoNetwork = "they need the CNI plugin that you install"
		return nil
	}
	for _, subnet := range c.Network.PodSubnets {
		if !r.first.Addresses.For(subnet).IsValid() {
			return fmt.Errorf("a %s patch sets the pod subnet %s; set networking.ipFamily to suit it", clusterKind, subnet)
		}
	}
	if !slices.ContainsFunc(r.Members, func(m distro.Member) bool { return m.Images != nil }) {
		return nil
	}
	return c.Network.Allocate(r.Cluster, func(subnet netip.Prefix) int { return rangeBits(manager, subnet) })
}

// rangeBits is the size of the ranges that the controller manager hands out.
func rangeBits(manager extraArgs, subnet netip.Prefix) int {
	family, usual := "-ipv6", "64"
	if subnet.Addr().Is4() {
		family, usual = "-ipv4", "24"
	}
	bits, _ := strconv.Atoi(cmp.Or(manager.get("node-cidr-mask-size"+family), manager.get("node-cidr-mask-size"), usual)) // Zero fits no subnet.
	return bits
}

func (r *renderer) takesDNS(n Node) bool {
	return !slices.ContainsFunc(n.Registration.Taints, func(taint corev1.Taint) bool {
		return r.RepelsDNS(config.Taint{Key: taint.Key, Effect: string(taint.Effect)})
	})
}
