package planner

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

func versionOf(text string) kubeversion.Version {
	version, _ := kubeversion.Parse("1." + text)
	return version
}

// upgradeOf takes a healthy cluster such as "cp1=34.3 w1=33.0". Its record has the first node's version.
func upgradeOf(cluster, to string, nodes ...string) (Upgrade, *observe.Cluster) {
	u := Upgrade{
		To: versionOf(to), Nodes: nodes, Installed: map[string]kubeversion.Version{},
		Policy: distro.UpgradePolicy{MaxKubeletSkew: 2},
	}
	var names []string
	for word := range strings.FieldsSeq(cluster) {
		name, version, _ := strings.Cut(word, "=")
		names, u.Installed[name] = append(names, name), versionOf(version)
	}
	c := observed(strings.Join(names, " "))
	c.Record.KubernetesVersion = u.Installed[names[0]].String()
	return u, c
}

func TestTheOrderOfAnUpgrade(t *testing.T) {
	for _, test := range []struct {
		cluster, to, nodes string
		// pending are the nodes that an upgrade to 1.35.0 has left.
		pending       string
		want, refusal string
	}{
		{cluster: "cp1=34.3 cp2=34.3 w1=34.3", to: "35.0", want: "cp1 cp2 w1"},
		{cluster: "cp1=34.3 w1=34.3", to: "34.10", want: "cp1 w1"},
		{cluster: "cp1=34.3 w1=34.3", to: "34"},
		{cluster: "cp1=34.3 cp2=35.0 w1=34.3", to: "35.0", want: "cp1 w1"},
		{cluster: "cp1=34.3 w1=34.3 w2=34.3", to: "35.0", nodes: "w2 cp1", want: "cp1 w2"},
		{cluster: "cp1=35.0 w1=33.0", to: "35.0", want: "w1"},
		{cluster: "cp1=35.0 w1=35.0 w2=34.3", to: "35.0", pending: "w1 w2", want: "w1 w2"},
		{cluster: "cp1=35.0 w1=34.3 w2=34.3", to: "35.0", pending: "w2", nodes: "w1", want: "w2 w1"},

		{cluster: "cp1=34.3", to: "34.2", refusal: "cp1 has Kubernetes v1.34.3, and cannot be downgraded to v1.34.2"},
		{cluster: "cp1=34.3 cp2=35.0", to: "34.5", nodes: "cp1", refusal: "cp2 has Kubernetes v1.35.0"},
		{cluster: "cp1=32.0", to: "35.1", refusal: "go to 1.33, then 1.34, then 1.35, beginning with " +
			"'kindlike upgrade cluster --kubernetes-version 1.33 --name kind'"},
		{cluster: "cp1=34.3 w1=34.3", to: "35.0", nodes: "w1", refusal: `add the control planes ["cp1"] to --nodes`},
		{cluster: "cp1=34.3 w1=32.0", to: "35.0", refusal: "w1 has Kubernetes v1.32.0, which would be too far behind " +
			"control planes with v1.35.0; bring it up to date first with 'kindlike upgrade cluster --kubernetes-version 1.34.3"},
		{cluster: "cp1=34.3 worker=34.3", to: "35.0", nodes: "wroker", refusal: `did you mean "worker"?`},
		{cluster: "cp1=35.0 w1=34.3", to: "35.1", pending: "w1", refusal: "the upgrade to v1.35.0 has not got past node w1"},
	} {
		u, c := upgradeOf(test.cluster, test.to, strings.Fields(test.nodes)...)
		c.Record.Upgrade = &record.Upgrade{Version: "v1.35.0", Pending: strings.Fields(test.pending)}
		order, err := u.Order(c)
		if (err == nil) != (test.refusal == "") || !strings.Contains(fmt.Sprint(err), test.refusal) {
			t.Errorf("%+v: got %v", test, err)
		} else if got := strings.Join(observe.Names(order), " "); err == nil && got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestADistributionMayRefuseAStepOfAControlPlane(t *testing.T) {
	u, c := upgradeOf("cp1=33.1 w1=33.1", "34.0")
	refusal := errors.New("refused")
	c.Node("cp1").Object.Status.NodeInfo.KubeletVersion = "v1.33.1+k3s1"
	u.Policy.Check = func(from string, to kubeversion.Version) error {
		return fmt.Errorf("%s to %s: %w", from, to, refusal)
	}
	if _, err := u.Order(c); !errors.Is(err, refusal) || err.Error() != "v1.33.1+k3s1 to v1.34.0: refused" {
		t.Errorf("got %v", err)
	}
}

// checkSkewPolicy is Kubernetes' version skew policy.
func checkSkewPolicy(versions map[string]kubeversion.Version, maxKubeletSkew int) error {
	for server, its := range versions {
		for name, own := range versions {
			behind, allowed := its.Minor-own.Minor, [2]int{0, maxKubeletSkew}
			if strings.HasPrefix(name, "cp") {
				allowed = [2]int{-1, 1}
			}
			if strings.HasPrefix(server, "cp") && (behind < allowed[0] || behind > allowed[1]) {
				return fmt.Errorf("%s has %s, and %s has %s", server, its, name, own)
			}
		}
	}
	return nil
}

// carryOut upgrades the nodes in turn, and fails at the first that breaks a rule.
func carryOut(u Upgrade, order []*observe.Node) error {
	for _, n := range order {
		if has := u.Installed[n.Name()]; has.Compare(u.To) > 0 {
			return fmt.Errorf("%s is downgraded from %s to %s", n.Name(), has, u.To)
		}
		u.Installed[n.Name()] = u.To
		if err := checkSkewPolicy(u.Installed, u.Policy.MaxKubeletSkew); err != nil {
			return err
		}
	}
	return nil
}

func TestNoSeriesOfUpgradesBreaksTheSkewPolicy(t *testing.T) {
	var turns int
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		u, c := upgradeOf("cp1=30.1 cp2=30.1 w1=30.1 w2=30.1", "30.1")
		for range 30 {
			u.To = versionOf(fmt.Sprint(u.Installed["cp1"].Minor-1+random.IntN(4), ".", random.IntN(3)))
			u.Nodes = someNames(random, slices.Sorted(maps.Keys(u.Installed)))
			order, err := u.Order(c)
			if err != nil {
				continue
			}
			if err := carryOut(u, order); err != nil {
				t.Fatalf("seed %d, in an upgrade of %q: %v", seed, u.Nodes, err)
			}
			turns += len(order)
			if u.Installed["cp1"] == u.Installed["cp2"] {
				c.Record.KubernetesVersion = u.Installed["cp1"].String()
			}
		}
	}
	if turns < 1000 {
		t.Errorf("only %d nodes were upgraded", turns)
	}
}
