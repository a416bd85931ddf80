package k3s

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const twoWorkersFirst = `nodes: [{name: w1, role: worker}, {name: w2, role: worker},
  {name: s1}, {name: s2}, {name: s3}]
`

// trial is a fleet, and the settings of its cluster.
type trial struct {
	*fleet
	*WithT
	settings *config.Cluster
	driver   distro.Driver
	members  []distro.Member
}

func newTrial(t *testing.T, text string) *trial {
	if runtime.GOOS != "linux" {
		t.Skip("the binary that is uploaded must be one for Linux, and this takes the system's own")
	}
	empty := &fleet{t: t, nodes: map[string]*corev1.Node{}, passwords: map[string]*machine{}}
	tr := &trial{fleet: empty, WithT: NewWithT(t)}
	const header = "kind: Cluster\napiVersion: kindlike/v1alpha1\ndistro: k3s\ndistroBinary: /bin/sh\n"
	parsed, err := config.Parse(strings.NewReader(header+text), "c.yaml")
	tr.Expect(err).NotTo(HaveOccurred())
	tr.settings = parsed.WithDefaults()
	for _, desired := range tr.settings.Nodes {
		tr.addMachine(desired.Name)
	}
	return tr
}

func (tr *trial) addMachine(name string) {
	address := fmt.Sprint("192.0.2.", 10+len(tr.machines))
	m := &machine{fleet: tr.fleet, name: name, address: address, version: "v1.34.3+k3s1", files: map[string][]byte{}}
	tr.machines = append(tr.machines, m)
}

// named returns the newest machine of a name.
func (tr *trial) named(name string) (found *machine) {
	for _, m := range tr.machines {
		if m.name == name {
			found = m
		}
	}
	return found
}

// converge does as an operation would, with a driver that knows nothing of earlier ones. With no via, it bootstraps.
func (tr *trial) converge(ctx context.Context, via string, added ...string) (err error) {
	tr.driver, err = New(tr.settings, nil)
	if err != nil {
		return err
	}
	platform := distro.Platform{Version: kubeversion.Version{Minor: 34, Patch: "3"}, Arch: runtime.GOARCH}
	binaries, err := tr.driver.FetchBinaries(ctx, tr.settings, platform)
	tr.Expect(err).NotTo(HaveOccurred())
	keys, err := tr.driver.GeneratePKI()
	if via != "" {
		keys, err = tr.driver.LoadPKI(ctx, tr.named(via))
	}
	tr.Expect(err).NotTo(HaveOccurred())

	var plan steps.Plan
	prepared := plan.Add(steps.Step{Do: func(context.Context) error { return nil }})
	tr.members = nil
	for i, desired := range tr.settings.Nodes {
		m := tr.named(desired.Name)
		member := distro.Member{Node: m, ProviderID: "kind://" + m.name, Index: i, Desired: desired, Platform: platform}
		member.Addresses.V4 = netip.MustParseAddr(m.address)
		member.API, err = keys.API(m, "localhost:6443")
		tr.Expect(err).NotTo(HaveOccurred())
		tr.t.Cleanup(member.API.Close)
		if via == "" || slices.Contains(added, desired.Name) {
			member.IsNew = true
			member.Prepared = prepared
			member.Binaries = binaries
		}
		tr.members = append(tr.members, member)
	}
	inContainers := tr.settings.Provider != config.SSHProvider
	installer, err := tr.driver.Render(distro.Cluster{
		PKI:          keys,
		Capabilities: node.Capabilities{NodeImages: inContainers, SharedKernel: inContainers, PrivateNetwork: inContainers},
		Config:       tr.settings, Members: tr.members, Bootstrapping: via == "", Timeout: time.Minute,
		Endpoint: node.Addresses{V4: netip.MustParseAddr("192.0.2.1")}, APINames: []string{"192.0.2.1"},
	})
	if err != nil {
		return err
	}
	if via == "" {
		installer.Bootstrap(&plan)
	} else {
		installer.Join(&plan, tr.member(via))
	}
	return plan.Run(ctx, nil, slog.New(slog.DiscardHandler))
}

func (tr *trial) member(name string) distro.Member {
	return tr.members[slices.IndexFunc(tr.members, func(m distro.Member) bool { return m.Name() == name })]
}

func TestServersJoinInTurnAndThenAgents(t *testing.T) {
	tr := newTrial(t, twoWorkersFirst+`featureGates: {A: true, B: false}
distroConfig: {disable: [], write-kubeconfig-mode: 0644, kubelet-arg: max-pods=9, newer: x}`)
	tr.Expect(tr.converge(t.Context(), "")).To(Succeed())
	tr.Expect(tr.events[:6]).To(HaveExactElements("s1 skips newer", "s1 bootstraps",
		"s2 skips newer", "s2 joins as a server", "s3 skips newer", "s3 joins as a server"))
	tr.Expect(tr.events[6:]).To(ConsistOf("w1 joins as an agent", "w2 joins as an agent",
		"applies kube-system", "applies default-cni", "applies default-storage"))

	server, agent := tr.named("s2"), tr.named("w1")
	tr.Expect(server.config).To(And(
		HaveKeyWithValue("node-taint", ConsistOf("node-role.kubernetes.io/control-plane:NoSchedule")),
		HaveKeyWithValue("server", "https://192.0.2.12:6443"),
		HaveKeyWithValue("disable", ConsistOf("local-storage")), HaveKeyWithValue("write-kubeconfig-mode", "0644"),
		Not(HaveKey("cluster-init")), HaveKeyWithValue("kube-apiserver-arg", ConsistOf("feature-gates=A=true,B=false"))))
	tr.Expect(agent.config).To(And(
		HaveKeyWithValue("server", "https://192.0.2.1:6443"), Not(HaveKey("node-taint")),
		HaveKeyWithValue("kubelet-arg", ContainElements("feature-gates=A=true,B=false",
			"cgroup-driver=systemd", "max-pods=9"))))
	tr.Expect(tr.nodes["w1"].Spec.ProviderID).To(Equal("kind://w1"))
	tr.Expect(tr.nodes["w1"].Labels).To(HaveKey("node-role.kubernetes.io/worker"))

	password := fmt.Sprint(tr.initNode.config["token"])
	tr.Expect(string(agent.files[configPath])).NotTo(ContainSubstring(password),
		"an agent must not be able to join a server")
	agentPassword := fmt.Sprint(tr.initNode.config["agent-token"])
	for _, m := range tr.machines {
		tr.Expect(m.commands).NotTo(
			ContainElement(Or(ContainSubstring(password), ContainSubstring(agentPassword))))
	}
}

func TestAFirstServerThatIsMadeAgainJoins(t *testing.T) {
	tr := newTrial(t, twoWorkersFirst)
	tr.Expect(tr.converge(t.Context(), "")).To(Succeed())
	tr.Expect(tr.initNode.config).To(HaveKeyWithValue("disable", ContainElements("traefik", "metrics-server")))

	// The Node goes and its password stays, so that the wait for it can end only with the crash.
	delete(tr.nodes, "w1")
	tr.addMachine("w1")
	tr.Expect(tr.converge(t.Context(), "s2", "w1")).To(MatchError(ContainSubstring("k3s has exited")))
	tr.Expect(tr.driver.Diagnose(t.Context(), tr.named("w1"))).To(ContainSubstring("node password rejected"))

	for _, name := range []string{"s1", "w1"} {
		tr.Expect(tr.driver.DeleteNode(t.Context(), tr.member("s2").API, name)).To(Succeed())
		tr.addMachine(name)
	}
	tr.events = nil
	tr.Expect(tr.converge(t.Context(), "s2", "s1", "w1")).To(Succeed())
	tr.Expect(tr.events).To(HaveExactElements("s1 joins as a server", "w1 joins as an agent"))
	tr.Expect(tr.nodes["w1"].Spec.Unschedulable).To(BeTrue())
}

func TestFailures(t *testing.T) {
	t.Run("a start that hangs ends at the deadline, and no other node is started", func(t *testing.T) {
		tr := newTrial(t, twoWorkersFirst)
		ctx, cancel := context.WithCancelCause(t.Context())
		tr.named("s2").hangs = func() { cancel(errors.New("timed out")) }
		tr.Expect(tr.converge(ctx, "")).To(MatchError(ContainSubstring("timed out")))
		tr.Expect(tr.events).To(HaveExactElements("s1 bootstraps"))
	})
	t.Run("a server whose shared keys differ", func(t *testing.T) {
		tr := newTrial(t, "nodes: [{name: s1}]")
		tr.Expect(tr.converge(t.Context(), "")).To(Succeed())
		tr.initNode.config["cluster-domain"] = "edited.by.hand"
		tr.addMachine("s2")
		tr.settings.Nodes = append(tr.settings.Nodes, config.Node{Name: "s2", Role: config.ControlPlane})
		tr.Expect(tr.converge(t.Context(), "s1", "s2")).To(MatchError(ContainSubstring("on node s2: k3s has exited")))
		tr.Expect(tr.driver.Diagnose(t.Context(), tr.named("s2"))).To(ContainSubstring("mismatched: cluster-domain"))
	})
	for version, want := range map[string]string{
		"v1.33.1+k3s1": "pass --kubernetes-version v1.33.1", "v1.34.3+k0s.0": "the binary is no k3s",
	} {
		t.Run("the binary is "+version, func(t *testing.T) {
			tr := newTrial(t, "nodes: [{name: s1}]")
			tr.named("s1").version = version
			tr.Expect(tr.converge(t.Context(), "")).To(MatchError(ContainSubstring(want)))
			tr.Expect(tr.events).To(BeEmpty())
		})
	}
}

func TestPodsGetTheNodesOwnResolver(t *testing.T) {
	const own, resolved = "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"
	for _, test := range []struct{ settings, own, resolved, want string }{
		{own: "nameserver 169.254.1.1\n", want: own},
		{own: "nameserver 192.0.2.3\nnameserver fe80::1%eth0\n", want: own},
		{own: "nameserver 127.0.0.53\n", resolved: "nameserver 169.254.1.1\n", want: resolved},
		{own: "nameserver ::1\n", resolved: "nameserver 192.0.2.3\n", want: resolved},
		{settings: "distroConfig: {resolv-conf: /theirs}", own: "nameserver 192.0.2.3\n", want: "/theirs"},
	} {
		tr := newTrial(t, "nodes: [{name: s1}]\n"+test.settings)
		tr.named("s1").files[own], tr.named("s1").files[resolved] = []byte(test.own), []byte(test.resolved)
		tr.Expect(tr.converge(t.Context(), "")).To(Succeed())
		tr.Expect(tr.initNode.config).To(HaveKeyWithValue("resolv-conf", test.want))
	}
}

func TestPortsFollowTheConfig(t *testing.T) {
	requirements := func(settings string) node.HostRequirements {
		driver, err := New(newTrial(t, "distroConfig: "+settings).settings, nil)
		NewWithT(t).Expect(err).NotTo(HaveOccurred())
		return driver.Requirements()
	}
	g := NewWithT(t)
	g.Expect(requirements("{debug: true}").TunnelsToKubelets).To(BeTrue())
	g.Expect(requirements("{egress-selector-mode: disabled}").TunnelsToKubelets).To(BeFalse())
	g.Expect(requirements("{https-listen-port: 7000}").LocalPorts).To(And(
		HaveKeyWithValue(config.ControlPlane, ContainElements(7001, 2382, 10258)),
		HaveKeyWithValue(config.Worker, ContainElements(6444))))
	g.Expect(requirements("{apiserver-port: 7005, lb-server-port: 7006}").LocalPorts).To(And(
		HaveKeyWithValue(config.ControlPlane, ContainElement(7005)),
		HaveKeyWithValue(config.Worker, ContainElements(7006))))
}

func TestTheCloudControllersLeaseIsAmongTheLeaders(t *testing.T) {
	tr := newTrial(t, "nodes: [{name: s1}]")
	tr.Expect(tr.converge(t.Context(), "")).To(Succeed())
	tr.Expect(tr.member("s1").API.Leaders(t.Context(), tr.driver.Requirements().Leases...)).To(
		And(HaveLen(3), HaveEach(HaveField("Host", "s1"))))
}

func TestAnEarlierUnitStopsNotifying(t *testing.T) {
	tr, dir := newTrial(t, ""), t.TempDir()
	files := map[string]string{"unit": "[Service]\nType=notify\n", "systemctl": "#!/bin/sh\necho $1\n"}
	for name, content := range files {
		tr.Expect(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755)).To(Succeed())
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	for _, want := range []string{"daemon-reload\n", ""} {
		update := exec.CommandContext(t.Context(), "sh", "-ec", stopNotifying, "sh", dir+"/absent", dir+"/unit")
		tr.Expect(update.CombinedOutput()).To(BeEquivalentTo(want))
	}
	tr.Expect(os.ReadFile(dir + "/unit")).To(BeEquivalentTo("[Service]\nType=exec\n"))
}

func TestEmbeddedContainerdOnHosts(t *testing.T) {
	tr := newTrial(t, `provider: ssh
distroContainerd: embedded
nodes: [{name: s1, ssh: {host: a}}]
registries:
- {name: "plain:5000", plainHTTP: true}
- {name: docker.io, mirrors: ["https://mirror:444"], caFile: ca.pem}`)
	tr.Expect(tr.converge(t.Context(), "")).To(Succeed())
	files := tr.initNode.files
	tr.Expect(tr.initNode.config).NotTo(Or(HaveKey("container-runtime-endpoint"), HaveKey("node-taint")))
	tr.Expect(files[registriesPath]).To(MatchYAML(`
mirrors: {"plain:5000": {endpoint: ["http://plain:5000"]}, docker.io: {endpoint: ["https://mirror:444"]}}
configs: {docker.io: &trust {tls: {ca_file: /etc/containerd/certs.d/docker.io/ca.crt}}, "mirror:444": *trust}`))
	tr.Expect(string(files["/etc/systemd/system/k3s.service"])).To(And(
		ContainSubstring("Type=exec"), ContainSubstring("tombstone"), Not(ContainSubstring("Wants=containerd"))))
	scripts := tr.driver.Requirements().Scripts
	tr.Expect(string(files[scripts.KillAll])).To(ContainSubstring("unit=k3s.service\n"))
	tr.Expect(string(files[scripts.Uninstall])).To(ContainSubstring("killall=" + scripts.KillAll + "\n"))
}

func TestWithNoBinaryTheErrorSaysHowToSupplyOne(t *testing.T) {
	tr := newTrial(t, "nodes: [{name: s1}]")
	serveRelease(t, nil)
	driver, err := New(tr.settings, nil)
	tr.Expect(err).NotTo(HaveOccurred())
	platform := distro.Platform{Version: kubeversion.Version{Minor: 34, Patch: "3"}, Arch: "arm64"}
	tr.Expect(driver.FetchBinaries(t.Context(), &config.Cluster{}, platform)).Error().To(MatchError(And(
		ContainSubstring("/github.com/k3s-io/k3s/releases/download/v1.34.3+k3s1/sha256sum-arm64.txt"),
		ContainSubstring("--distro-binary"))))

	script := filepath.Join(t.TempDir(), "install.sh")
	tr.Expect(os.WriteFile(script, []byte("#!/bin/sh"), 0o755)).To(Succeed())
	tr.Expect(driver.FetchBinaries(t.Context(), &config.Cluster{DistroBinary: script}, platform)).Error().To(
		MatchError(ContainSubstring("is not a binary for Linux")))
}
