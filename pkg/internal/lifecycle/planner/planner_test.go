package planner

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

func roleOf(name string) config.Role {
	if strings.HasPrefix(name, "cp") {
		return config.ControlPlane
	}
	return config.Worker
}

func configOf(names string) *config.Cluster {
	desired := &config.Cluster{}
	for name := range strings.FieldsSeq(names) {
		desired.Nodes = append(desired.Nodes, config.Node{Name: name, Role: roleOf(name)})
	}
	return desired.WithDefaults()
}

// observed returns what would be observed of a cluster such as "cp1 cp2:stopped w1:joining".
// The conditions are stopped, gone, sick, joining, leaving and unknown.
func observed(description string) *observe.Cluster {
	c := &observe.Cluster{Name: "kind"}
	c.Infrastructure.LoadBalancer = &provider.Machine{Node: node.Absent("lb"), Running: true}
	c.Record.Config = configOf("")
	c.Record.Config.Nodes = nil
	conditions := model{}
	for word := range strings.FieldsSeq(description) {
		name, condition, _ := strings.Cut(word, ":")
		conditions[name] = condition
		addNode(c, name, condition)
	}
	if !conditions.hasQuorum() {
		c.APIProblem = errors.New("no quorum")
		return c
	}
	ready := []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	for _, n := range c.Nodes {
		n.Object = &corev1.Node{Status: corev1.NodeStatus{Conditions: ready}}
		if member := c.EtcdMemberOf(n.Name()); member != nil && member.Problem == nil && n.Joined() {
			n.API = &kube.Client{}
		}
	}
	return c
}

func addNode(c *observe.Cluster, name, condition string) {
	running := condition != "stopped" && condition != "gone"
	n := &observe.Node{
		Machine: provider.Machine{Node: node.Absent(name), Role: roleOf(name), Running: running, Image: "old"},
		Gone:    condition == "gone", Recorded: record.Node{Config: configOf(name).Nodes[0], Phase: record.Member},
	}
	if slices.Contains([]string{"joining", "leaving", "unknown"}, condition) {
		n.Recorded.Phase = record.Phase(condition)
	}
	c.Nodes = append(c.Nodes, n)
	if condition != "unknown" {
		c.Record.Nodes = append(c.Record.Nodes, n.Recorded)
	}
	if n.ControlPlane() {
		member := observe.EtcdMember{Node: name, Member: etcd.Member{Name: name, Learner: condition == "joining"}}
		if !running || condition == "sick" {
			member.Problem = errors.New("down")
		}
		c.Etcd = append(c.Etcd, member)
	}
}

func summary(change Change) string {
	var parts []string
	for word, set := range map[string]bool{"bootstrap": change.Bootstrap, "needs-start": change.NeedsStart} {
		if set {
			parts = append(parts, word)
		}
	}
	words := []string{"start", "restore", "clear", "join", "adopt", "remove", "extra"}
	lists := [][]string{
		change.Start, change.Restore, change.Clear, change.Join, change.Adopt, change.Remove, change.Extra,
	}
	for i, names := range lists {
		if len(names) > 0 {
			parts = append(parts, fmt.Sprint(words[i], names))
		}
	}
	return strings.Join(parts, " ")
}

func TestPlans(t *testing.T) {
	apply := func(names string) Goal { return Goal{Config: configOf(names)} }
	prune := func(names string) Goal { return Goal{Config: configOf(names), Prune: true} }
	add := func(roles ...config.Role) (goal Goal) {
		for _, role := range roles {
			goal.Add = append(goal.Add, config.Node{Role: role})
		}
		return goal
	}
	remove := func(names ...string) Goal { return Goal{Remove: names} }
	for _, test := range []struct {
		observed      string
		goal          Goal
		want, refusal string
	}{
		{observed: "", goal: apply("cp1 w1"), want: "bootstrap join[cp1 w1]"},
		{observed: "cp1:joining w1:joining", goal: apply("cp1"), want: "bootstrap join[cp1]"},
		{observed: "cp1:joining", goal: add(config.Worker), refusal: "was never finished"},
		{observed: "cp1:unknown", goal: apply("cp1"), refusal: "no record that can be read"},
		{observed: "cp1 w1:unknown", goal: prune("cp1"), refusal: "does not list it"},
		{observed: "cp1 w1:unknown", goal: remove("w1"), want: "clear[w1]"},
		{observed: "cp1 w1", goal: apply("cp1 w1")},
		{observed: "cp1 w1", goal: apply("cp1 cp2 w2"), want: "join[cp2 w2] extra[w1]"},
		{observed: "cp1 w1", goal: prune("cp2"), want: "join[cp2] remove[cp1 w1]"},
		{observed: "cp1 cp2:joining w1:joining", goal: apply("cp1 cp2 w1"), want: "clear[cp2] join[cp2] adopt[w1]"},
		{observed: "cp1 w1:leaving w2:gone", goal: apply("cp1 w2"), want: "clear[w2 w1] join[w2]"},
		{observed: "cp1:stopped cp2:stopped cp3:stopped w1:stopped w2:stopped", goal: apply("cp1 w1"),
			want: "needs-start start[cp1 cp2 cp3 w1] extra[cp2 cp3 w2]"},
		{observed: "cp1 cp2:leaving w1:leaving", goal: apply("cp1 cp2 w1"), want: "restore[cp2 w1]"},
		{observed: "cp1 cp2:gone", goal: apply("cp1 cp2"), refusal: "lost its quorum for good"},
		{observed: "cp1 w1", goal: add(config.Worker, config.Worker, config.ControlPlane),
			want: "join[kind-worker kind-worker2 kind-control-plane]"},
		{observed: "cp1 cp2 cp3:stopped", goal: add(config.ControlPlane), refusal: "no new member while that of cp3"},
		{observed: "cp1 cp2 cp3:stopped", goal: add(config.Worker), want: "join[kind-worker]"},
		{observed: "cp1:stopped", goal: add(config.Worker), refusal: "kindlike start cluster"},
		{observed: "cp1 w1", goal: remove("cp1"), refusal: "the last control plane"},
		{observed: "cp1 w1", goal: remove("w9"), refusal: `node "w9" not found`},
		{observed: "cp1 w1", goal: remove("lb"), refusal: "is the API load balancer"},
		{observed: "cp1 cp2", goal: remove("cp1"), want: "remove[cp1]"},
		{observed: "cp1 cp2 cp3:stopped", goal: remove("cp1"),
			refusal: `removing cp1 would lose etcd's quorum: of the 2 members left, ["cp3"] would be down`},
		{observed: "cp1 cp2 cp3:stopped", goal: remove("cp1", "cp3"), want: "clear[cp3] remove[cp1]"},
		{observed: "cp1 cp2 cp3:sick", goal: remove("cp1", "cp2"), refusal: "no control plane that works"},
	} {
		change, err := Plan(test.goal, observed(test.observed))
		got := summary(change)
		if got != test.want || (err == nil) != (test.refusal == "") || !strings.Contains(fmt.Sprint(err), test.refusal) {
			t.Errorf("%q: want %q and %q, got %q and %v", test.observed, test.want, test.refusal, got, err)
		}
	}
}

func TestFixedFieldsAreRefusedTogetherAndByName(t *testing.T) {
	desired, err := config.Parse(strings.NewReader(`kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
featureGates: {}
runtimeConfig: {api/all: true}
networking: {podSubnet: 10.1.0.0/16, dnsSearch: []}
nodes:
- {name: cp1, image: old, labels: {a: b}, schedulable: true, taints: [{key: k, effect: NoSchedule}]}
- {name: w1, role: worker, image: new, extraPortMappings: [{containerPort: 80}]}
`), "c.yaml")
	if err != nil {
		t.Fatal(err)
	}
	_, err = Plan(Goal{Config: desired}, observed("cp1 w1"))
	want := []string{
		`c.yaml:5: networking.podSubnet: cannot be changed in a cluster that exists (it is "10.244.0.0/16")`,
		"c.yaml:5: networking.dnsSearch:",
		`c.yaml:8: nodes[1].image: cannot be changed on the node w1 (it is "old")`, "c.yaml:8: nodes[1].extraPortMappings:",
	}
	if !slices.EqualFunc(strings.Split(fmt.Sprint(err), "\n"), want, strings.HasPrefix) {
		t.Errorf("got:\n%v", err)
	}
}

func TestANewNodeInheritsOnlyReadOnlyMounts(t *testing.T) {
	observed := observed("cp1")
	policy := config.Mount{HostPath: "/policy", ContainerPath: "/policy", ReadOnly: true}
	policy.Propagation = config.NoPropagation
	data := config.Mount{HostPath: "/data", ContainerPath: "/var/lib/etcd"}
	observed.Nodes[0].Recorded.Config.ExtraMounts = []config.Mount{data, policy}
	change, err := Plan(Goal{Add: []config.Node{{Role: config.ControlPlane}}}, observed)
	if err != nil || !slices.Equal(change.Target.Nodes[1].ExtraMounts, []config.Mount{policy}) {
		t.Errorf("got %+v, %v", change.Target, err)
	}
}

func TestAnEditLeavesOthersLabelsAndTaintsAlone(t *testing.T) {
	taint := func(key, value string) config.Taint {
		return config.Taint{Key: key, Value: value, Effect: "NoSchedule"}
	}
	edit := NodeEdit{
		Old: record.LabelsAndTaints{
			Labels: map[string]string{"dropped": "1", "changed": "1", "erased": "1"},
			Taints: []config.Taint{taint("dropped", ""), taint("changed", "1"), taint("erased", "")},
		},
		New: record.LabelsAndTaints{
			Labels: map[string]string{"added": "", "changed": "2", "erased": "1"},
			Taints: []config.Taint{taint("changed", "2"), taint("erased", "")},
		},
	}
	for want, restore := range map[string]bool{
		"map[added: changed:2 theirs:1] [changed=2:NoSchedule theirs:NoSchedule]":                            false,
		"map[added: changed:2 erased:1 theirs:1] [changed=2:NoSchedule theirs:NoSchedule erased:NoSchedule]": true,
	} {
		object := &corev1.Node{}
		object.Labels = map[string]string{"dropped": "1", "changed": "1", "theirs": "1"}
		object.Spec.Taints = []corev1.Taint{
			{Key: "dropped", Effect: "NoSchedule"},
			{Key: "changed", Value: "1", Effect: "NoSchedule"},
			{Key: "theirs", Effect: "NoSchedule"},
		}
		edit.Restore = restore
		edit.Apply(object)
		var taints []string
		for _, each := range object.Spec.Taints {
			taints = append(taints, each.ToString())
		}
		again := NodeEdit{Old: edit.New, New: edit.New, Restore: restore}
		if got := fmt.Sprint(object.Labels, taints); got != want || again.Needed(&observe.Node{Object: object}) {
			t.Errorf("restore %v: got %s; needed again: %v", restore, got, again.Needed(&observe.Node{Object: object}))
		}
	}
}
