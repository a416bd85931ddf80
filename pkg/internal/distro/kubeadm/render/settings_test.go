package render

import (
	"net/netip"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// renderPair renders a control plane and a worker that exist, as a command with some timeout and token does.
func renderPair(g *WithT, settings config.Cluster, timeout time.Duration, token string) (controlPlane, worker Node) {
	settings.Nodes = []config.Node{{Name: "cp"}, {Name: "worker", Role: config.Worker}}
	stored, address := settings.WithDefaults(), netip.MustParseAddr("192.0.2.1")
	cluster := distro.Cluster{
		Config: stored, Capabilities: containers, InitNode: stored.Nodes[0], PatchRules: record.CurrentPatchRules,
		Timeout: timeout, CreateTimeout: time.Minute, Endpoint: node.Addresses{V4: address},
	}
	for i, desired := range stored.Nodes {
		address = address.Next()
		member := distro.Member{Node: node.Absent(desired.Name), Index: i, Desired: desired}
		member.Addresses.V4, member.Version = address, kubeversion.Version{Minor: 34, Patch: "3"}
		cluster.Members = append(cluster.Members, member)
	}
	rendered, err := Render(cluster, token)
	g.Expect(err).NotTo(HaveOccurred())
	return rendered.Nodes[0], rendered.Nodes[1]
}

func patched(patches ...string) config.Cluster { return config.Cluster{KubeadmConfigPatches: patches} }

func TestWhatASettingRestarts(t *testing.T) {
	const (
		cluster = "kind: ClusterConfiguration\n"
		join    = "kind: JoinConfiguration\n"
		kubelet = "kind: KubeletConfiguration\n"
		proxy   = "kind: KubeProxyConfiguration\n"
	)
	type restarts = []distro.Component
	for _, test := range []struct {
		settings             config.Cluster
		controlPlane, worker restarts
	}{
		{config.Cluster{}, restarts{}, restarts{}},
		{patched(cluster + "apiServer: {extraArgs: {v: '4'}}"), restarts{distro.APIServer}, restarts{}},
		{patched(cluster + "apiServer: {certSANs: [api.example]}"), restarts{distro.APIServer}, restarts{}},
		{patched(cluster + "controllerManager: {extraArgs: {v: '4'}}"), restarts{distro.ControllerManager}, restarts{}},
		{patched(cluster + "scheduler: {extraArgs: {v: '4'}}"), restarts{distro.Scheduler}, restarts{}},
		{patched(kubelet + "maxPods: 9"), restarts{distro.Kubelet}, restarts{distro.Kubelet}},
		{patched(join + "nodeRegistration: {kubeletExtraArgs: {v: '4'}}"), restarts{}, restarts{distro.Kubelet}},
		{patched(proxy + "iptables: {syncPeriod: 9s}"), restarts{distro.KubeProxy}, restarts{}},
		{config.Cluster{RuntimeConfig: map[string]string{"api/alpha": "true"}}, restarts{distro.APIServer}, restarts{}},
	} {
		g := NewWithT(t)
		oldControlPlane, oldWorker := renderPair(g, config.Cluster{}, time.Minute, "abcdef.0123456789abcdef")
		controlPlane, worker := renderPair(g, test.settings, time.Hour, "uvwxyz.0123456789abcdef")
		changes := distro.Changes(oldControlPlane.Settings(), controlPlane.Settings())
		g.Expect(distro.Restarts(changes)).To(Equal(test.controlPlane), "%+v", changes)
		changes = distro.Changes(oldWorker.Settings(), worker.Settings())
		g.Expect(distro.Restarts(changes)).To(Equal(test.worker), "%+v", changes)
	}
}

func TestAFeatureGateRestartsEveryComponent(t *testing.T) {
	g := NewWithT(t)
	before, _ := renderPair(g, config.Cluster{}, time.Minute, "")
	after, _ := renderPair(g, config.Cluster{FeatureGates: map[string]bool{"A": true}}, time.Minute, "")
	g.Expect(distro.Restarts(distro.Changes(before.Settings(), after.Settings()))).To(ConsistOf(
		distro.APIServer, distro.ControllerManager, distro.Scheduler, distro.Kubelet, distro.KubeProxy))
}

func TestWhereTheClusterHasItsAddressesAndDataIsFixed(t *testing.T) {
	for _, text := range []string{
		"kind: ClusterConfiguration\nnetworking: {dnsDomain: other.example}",
		"kind: ClusterConfiguration\netcd: {local: {dataDir: /elsewhere}}",
		"kind: ClusterConfiguration\napiServer: {extraArgs: {service-cluster-ip-range: 10.9.0.0/16}}",
		"kind: ClusterConfiguration\ncontrollerManager: {extraArgs: {node-cidr-mask-size: '26'}}",
		"kind: InitConfiguration\nnodeRegistration: {name: other}",
		"kind: InitConfiguration\nnodeRegistration: {kubeletExtraArgs: {root-dir: /elsewhere}}",
		"kind: InitConfiguration\npatches: {directory: /patches}",
		"kind: KubeletConfiguration\ncgroupDriver: cgroupfs",
		"kind: KubeProxyConfiguration\nmode: ipvs",
	} {
		g := NewWithT(t)
		before, _ := renderPair(g, config.Cluster{}, time.Minute, "")
		after, _ := renderPair(g, patched(text), time.Minute, "")
		g.Expect(distro.Restarts(distro.Changes(before.Settings(), after.Settings()))).To(ContainElement(distro.Fixed), text)
	}
}

func TestEtcdsDirectoryFollowsAPatch(t *testing.T) {
	g := NewWithT(t)
	for want, settings := range map[string]config.Cluster{
		"/var/lib/etcd": {}, "/tmp/etcd": patched("kind: ClusterConfiguration\netcd: {local: {dataDir: /tmp/etcd}}"),
	} {
		controlPlane, _ := renderPair(g, settings, time.Minute, "")
		g.Expect(controlPlane.EtcdDir()).To(Equal(want))
	}
}
