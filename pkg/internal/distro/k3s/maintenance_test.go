package k3s

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

func TestEtcdMustBeRecentBeforeItsMinorVersionChanges(t *testing.T) {
	check := new(flavor).UpgradePolicy().Check
	for from, refused := range map[string]bool{
		"v1.33.6+k3s3": true, "v1.33.7+k3s1": true, "v1.33.7+k3s3": false, "v1.33.10+k3s1": false, "v1.34.1+k3s1": false,
	} {
		err := check(from, kubeversion.Version{Minor: 34, Patch: "3"})
		if (err != nil) != refused || (refused && !strings.Contains(err.Error(), "upgrade to the newest 1.33 first")) {
			t.Errorf("%s: got %v", from, err)
		}
	}
	if err := check("v1.33.1+k3s1", kubeversion.Version{Minor: 33, Patch: "7"}); err != nil {
		t.Errorf("the remedy is refused: %v", err)
	}
}

// renderPair returns the configs of a server and an agent that exist, and those two.
func renderPair(t *testing.T, fields string) (singlebinary.Configs, []distro.Member) {
	tr := newTrial(t, "nodes: [{name: s1}, {name: w1, role: worker}]\n"+fields)
	cluster := distro.Cluster{Config: tr.settings, CreateTimeout: time.Minute}
	cluster.Endpoint.V4 = netip.MustParseAddr("192.0.2.1")
	for i, desired := range tr.settings.Nodes {
		m := tr.named(desired.Name)
		member := distro.Member{Node: m, Index: i, Desired: desired}
		member.Addresses.V4, member.Version = netip.MustParseAddr(m.address), kubeversion.Version{Minor: 34, Patch: "3"}
		cluster.Members = append(cluster.Members, member)
	}
	driver, err := New(tr.settings, nil)
	tr.Expect(err).NotTo(HaveOccurred())
	configs, err := driver.(*singlebinary.Driver).Flavor.Render(cluster)
	tr.Expect(err).NotTo(HaveOccurred())
	return configs, cluster.Members
}

func TestWhatASettingRestarts(t *testing.T) {
	none, service, fixed := []distro.Component{}, []distro.Component{"k3s"}, []distro.Component{distro.Fixed}
	const mirror = "registries: [{name: docker.io, mirrors: ['https://mirror.example']}]"
	for _, test := range []struct {
		shared, added string
		want          [2][]distro.Component
	}{
		{"", "", [2][]distro.Component{none, none}},
		{"", "featureGates: {A: true}", [2][]distro.Component{service, service}},
		{"", "distroConfig: {kubelet-arg: max-pods=9}", [2][]distro.Component{service, service}},
		{"", "distroConfig: {kube-apiserver-arg: [v=4], tls-san: [api.example]}", [2][]distro.Component{service, none}},
		{"", "distroConfig: {etcd-arg: [quota-backend-bytes=1]}", [2][]distro.Component{fixed, none}},
		{"", "distroConfig: {secrets-encryption: true}", [2][]distro.Component{fixed, none}},
		{"", "distroConfig: {kubelet-arg: [root-dir=/elsewhere]}", [2][]distro.Component{fixed, fixed}},
		{"", mirror, [2][]distro.Component{none, none}},
		{"distroContainerd: embedded\n", mirror, [2][]distro.Component{service, service}},
	} {
		g := NewWithT(t)
		before, members := renderPair(t, test.shared)
		after, _ := renderPair(t, test.shared+test.added)
		for i, member := range members {
			old, oldErr := before.Settings(member)
			desired, err := after.Settings(member)
			g.Expect(errors.Join(oldErr, err)).To(Succeed())
			g.Expect(distro.Restarts(distro.Changes(old, desired))).To(Equal(test.want[i]), "%+v on %s", test, member.Name())
		}
	}
}

// started is a machine that has a config.
type started struct {
	*machine
	text string
}

func (s started) ReadFile(context.Context, string) ([]byte, error) { return []byte(s.text), nil }

func (s started) Run(_ context.Context, c node.Command) error {
	archive, err := io.ReadAll(c.Stdin)
	return errors.Join(err, s.extract(archive))
}

func TestANewConfigKeepsHowTheNodeHasJoined(t *testing.T) {
	g := NewWithT(t)
	configs, members := renderPair(t, "distroConfig: {kube-apiserver-arg: [v=4]}")
	server, m := members[0], members[0].Node.(*machine)
	server.Node = started{m, "{server: 'https://first:6443', token: t, agent-token: a, removed-since: true}"}
	g.Expect(configs.Rewrite(t.Context(), server)).To(Succeed())
	var written patch.Object
	g.Expect(yaml.Unmarshal(m.files[configPath+".new"], &written)).To(Succeed())
	g.Expect(written).To(And(
		HaveKeyWithValue("server", "https://first:6443"), HaveKeyWithValue("token", "t"),
		HaveKeyWithValue("agent-token", "a"), HaveKeyWithValue("kube-apiserver-arg", ContainElement("v=4")),
		Not(HaveKey("removed-since")), Not(HaveKey("cluster-init"))))
}

// runWithStandIns returns the commands that a script has run. active and succeeds are "true" or "false".
func runWithStandIns(t *testing.T, script node.ShellScript, active, succeeds string, args ...string) string {
	script.Source = `systemctl() { if [ "$1" = is-active ]; then ` + active + `; else echo "$1"; fi; }
k3s() { echo "$1 $2"; ` + succeeds + "; }\n" + script.Source
	command := script.Args(args...)
	output, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
	if (err == nil) != (succeeds == "true") {
		t.Errorf("%s: got %v", script.Name, err)
	}
	return strings.Join(strings.Fields(string(output)), " ")
}

func TestARenewalLeavesTheServiceAsItFoundIt(t *testing.T) {
	for _, test := range []struct{ active, succeeds, want string }{
		{"true", "true", "stop certificate rotate start"},
		{"true", "false", "stop certificate rotate start"},
		{"false", "true", "certificate rotate"},
	} {
		if got := runWithStandIns(t, renewScript, test.active, test.succeeds, "unit", "k3s", "dir"); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestOnlyAnEtcdThatHasDataIsResetAndAlsoASecondTime(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	g.Expect(runWithStandIns(t, resetScript, "false", "true", "k3s", dir)).To(BeEmpty())
	flag := filepath.Join(dir, "server/db/reset-flag")
	g.Expect(os.MkdirAll(filepath.Join(dir, "server/db/etcd/member/wal"), 0o700)).To(Succeed())
	g.Expect(os.WriteFile(flag, nil, 0o600)).To(Succeed())
	g.Expect(runWithStandIns(t, resetScript, "false", "true", "k3s", dir)).To(Equal("server --cluster-reset"))
	g.Expect(flag).NotTo(BeAnExistingFile())
}
