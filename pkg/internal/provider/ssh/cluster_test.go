package ssh

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/inventory"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/sshconn"
)

// newCluster has no inventory. With no home directory, a dial fails before it reaches any network.
func newCluster(t *testing.T) *cluster {
	t.Setenv("KINDLIKE_CONFIG_DIR", t.TempDir())
	t.Setenv("HOME", "")
	t.Setenv("USERPROFILE", "")
	return Backend{}.Open(provider.Options{Cluster: "lab"}).(*cluster)
}

func TestTheInventoryKeepsEveryHostThatMayBeOurs(t *testing.T) {
	c := newCluster(t)
	c.record.Nodes = []record.Node{{Config: config.Node{Name: "down-recorded"}}}
	down, ours := errors.New("down"), &claim{Cluster: "lab"}
	for name, state := range map[string]member{
		"ours": {claim: ours}, "down": {problem: down}, "down-recorded": {problem: down, desired: true},
		"new": {desired: true}, "new-and-down": {problem: down, desired: true},
		"wiped": {}, "foreign": {claim: &claim{Cluster: "other"}, desired: true},
		"name-conflict": {claim: ours, nameConflict: true}, "": {desired: true},
	} {
		state.remote, state.cluster = &remote{name: name}, c
		c.members = append(c.members, &state)
	}
	for _, test := range []struct {
		pending bool
		want    string
	}{{false, "down ours down-recorded"}, {true, "new down ours new-and-down down-recorded"}} {
		saveErr := c.save(test.pending)
		saved, err := inventory.Load("lab")
		if saved == nil {
			t.Fatal(saveErr, err)
		}
		var got []string
		for _, host := range saved.Hosts {
			got = append(got, host.Node)
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("pending %v: got %v", test.pending, got)
		}
	}
}

func TestIdentifyNamesNewNodesAndRefusesNamesThatAreTaken(t *testing.T) {
	for names, want := range map[[2]string]string{
		{"", ""}:       "[lab-worker2 lab-worker3] <nil>",
		{"own", ""}:    "[own lab-worker2] <nil>",
		{"x", "x"}:     "a and b are both the node x",
		{"lab-worker"}: "lab-worker is the name of the host old",
		{"theirs"}:     `the cluster "other" has a node named theirs`,
	} {
		c := newCluster(t)
		if err := (inventory.Inventory{Cluster: "other", Hosts: []inventory.Host{{Node: "theirs"}}}).Save(); err != nil {
			t.Fatal(err)
		}
		c.add(config.SSH{Host: "old"}, "lab-worker", config.Worker)
		desired := &config.Cluster{Name: "lab"}
		for i, host := range []string{"a", "b"} {
			desired.Nodes = append(desired.Nodes, config.Node{Name: names[i], Role: config.Worker, SSH: config.SSH{Host: host}})
		}
		named, err := c.Identify(t.Context(), desired)
		if got := fmt.Sprint(named.NodeNames(), err); !strings.Contains(got, want) || desired.Nodes[1].Name != names[1] {
			t.Errorf("%q: got %s", names, got)
		}
	}
}

func TestAHostKeepsTheNameInItsClaim(t *testing.T) {
	for given, want := range map[string]string{"": "<nil>", "old": "<nil>", "new": "is the node old already"} {
		c := newCluster(t)
		m := c.add(config.SSH{Host: "a"}, "old", config.Worker)
		m.claim, m.desired = &claim{Cluster: "lab"}, true
		err := c.settleName(m, &config.Cluster{Nodes: []config.Node{{Name: given}}}, nil)
		if m.name != "old" || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %s, %v", given, m.name, err)
		}
	}
}

func TestAPIServersAddTheSSHNameOnlyWhereItCanHelp(t *testing.T) {
	const own = "192.0.2.1:6443"
	for _, test := range []struct {
		hostname, endpoint string
		direct, internal   bool
		want               []provider.APIServer
	}{
		{"cp.test", "", true, false, []provider.APIServer{{Address: own}, {Address: "cp.test:6443", NotInCertificate: true}}},
		{"cp.test", "", true, true, []provider.APIServer{{Address: own}}},
		{"192.0.2.1", "", true, false, []provider.APIServer{{Address: own}}},
		{"cp.test", "lb.test:443", false, false, []provider.APIServer{{Address: "lb.test:443"}}},
	} {
		c := newCluster(t)
		c.record.Config = &config.Cluster{ControlPlaneEndpoint: test.endpoint}
		m := c.add(config.SSH{}, "cp", config.ControlPlane)
		m.client = &sshconn.Client{Hostname: test.hostname, Direct: test.direct}
		m.claim = &claim{Addresses: node.Addresses{V4: netip.MustParseAddr("192.0.2.1")}}
		if got, err := c.APIServers(t.Context(), m.machine(), 6443, test.internal); !slices.Equal(got, test.want) {
			t.Errorf("%+v: got %v, %v", test, got, err)
		}
	}
}
