package planner

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

func TestAConfigWithoutEncryptionTakesTheClusters(t *testing.T) {
	const unset = config.Encryption("")
	for test, refused := range map[[2]config.Encryption]bool{
		{config.WireGuard, unset}: false, {unset, unset}: false,
		{unset, config.NoEncryption}: false, {config.NoEncryption, unset}: false,
		{unset, config.WireGuard}: true, {config.WireGuard, config.NoEncryption}: true,
	} {
		recorded, desired := &config.Cluster{}, &config.Cluster{}
		recorded.Networking.Encryption, desired.Networking.Encryption = test[0], test[1]
		if err := fixedSettings(recorded, desired); (err != nil) != refused || recorded.Networking.Encryption != test[0] {
			t.Errorf("%q: got %v", test, err)
		}
	}
}

func TestAChangeToEnvIsRefusedThoughTheRecordHasOnlyItsHash(t *testing.T) {
	stored, err := record.Read(t.Context(), fixtureNode{})
	if err != nil {
		t.Fatal(err)
	}
	recorded := stored.Nodes[0]
	n := &observe.Node{Machine: provider.Machine{Node: node.Absent(recorded.Config.Name)}, Recorded: recorded}
	refusal := func(env map[string]string) error {
		desired := recorded.Config
		desired.Env = env
		return fixedNodeSettings(n, &config.Cluster{Nodes: []config.Node{desired}}, 0)
	}
	if err := refusal(map[string]string{"A": "hunter2", "B": ""}); err != nil {
		t.Errorf("the same env is refused: %v", err)
	}
	for _, env := range []map[string]string{nil, {"A": "hunter3", "B": ""}} {
		err := refusal(env)
		if err == nil || !strings.Contains(err.Error(), "nodes[0].env: cannot be changed") ||
			strings.Contains(err.Error(), "hunter") {
			t.Errorf("%v: got %v", env, err)
		}
	}
}

// fixtureNode has a stored record of a cluster whose control plane has env.
type fixtureNode struct{ node.Absent }

func (fixtureNode) ReadFile(context.Context, string) ([]byte, error) {
	return os.ReadFile("../../node/record/testdata/v2.json")
}

func configWith(t *testing.T, fields string) *config.Cluster {
	if !strings.Contains(fields, "nodes:") {
		fields += "\nnodes: [{name: cp1}]"
	}
	parsed, err := config.Parse(strings.NewReader("kind: Cluster\napiVersion: kindlike/v1alpha1\n"+fields), "c.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return parsed.WithDefaults()
}

func TestASettingThatCanChangeIsPlannedOnceAndThenRecorded(t *testing.T) {
	for _, fields := range []string{
		"featureGates: {A: true}",
		"runtimeConfig: {api/alpha: 'true'}",
		"kubeadmConfigPatches: ['kind: KubeletConfiguration']",
		"kubeadmConfigPatchesJSON6902: [{kind: ClusterConfiguration, patch: '[]'}]",
		"containerdConfigPatches: ['a = 1']",
		"containerdConfigPatchesJSON6902: ['[]']",
		"registryPort: 5001",
		"loadBalancer: true",
		"nodes: [{name: cp1, kubeadmConfigPatches: ['kind: InitConfiguration']}]",
	} {
		c := observed("cp1")
		c.Record.InitNode = c.Record.Nodes[0].Config
		// The second config takes the setting away again.
		for _, desired := range []*config.Cluster{configWith(t, fields), configOf("cp1")} {
			for _, want := range []bool{true, false} {
				if change, err := Plan(Goal{Config: desired}, c); err != nil || change.Reconfigure != want {
					t.Errorf("%s: got %t, %v, want %t", fields, change.Reconfigure, err, want)
				}
				c.Record = WithSettingsOf(c.Record, desired)
			}
			if got := c.Record.InitNode.KubeadmConfigPatches; !slices.Equal(got, desired.Nodes[0].KubeadmConfigPatches) {
				t.Errorf("%s: the init node has the patches %q", fields, got)
			}
		}
	}
}

func TestASettingThatCannotChangeIsRefusedByName(t *testing.T) {
	for fields, want := range map[string]string{
		"networking: {podSubnet: 10.9.0.0/16}":     `c.yaml:4: networking.podSubnet: cannot be changed`,
		"networking: {serviceSubnet: 10.9.0.0/16}": `(it is "10.96.0.0/16")`,
		"networking: {kubeProxyMode: nftables}":    "networking.kubeProxyMode: cannot be changed",
		"distro: k3s":                              "distro: cannot be changed",
		"nodes: [{name: cp1, image: newer}]":       "use the command 'upgrade cluster'",

		"nodes: [{name: cp1, extraMounts: [{hostPath: /a, containerPath: /a}]}]": "nodes[0].extraMounts: cannot be changed",
	} {
		_, err := Plan(Goal{Config: configWith(t, "featureGates: {A: true}\n"+fields)}, observed("cp1"))
		if !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "featureGates") {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}

func TestNewSettingsBringNothingElseIntoTheRecord(t *testing.T) {
	old := observed("cp1 w1").Record
	got := WithSettingsOf(old, configWith(t, `featureGates: {A: true}
kubernetesVersion: "1.35"
images: [app]
manifests: [app.yaml]
nodes: [{name: cp1, labels: {a: b}}, {name: w2, role: worker}]`))
	if !got.Config.FeatureGates["A"] || len(old.Config.FeatureGates) > 0 {
		t.Errorf("the feature gates are %v, and were %v", got.Config.FeatureGates, old.Config.FeatureGates)
	}
	got.Config.FeatureGates = old.Config.FeatureGates
	if changed := differences("", reflect.ValueOf(*old.Config), reflect.ValueOf(*got.Config)); len(changed) > 0 {
		t.Errorf("these have changed too: %v", changed)
	}
	if !reflect.DeepEqual(got.Nodes, old.Nodes) {
		t.Errorf("the nodes are %+v", got.Nodes)
	}
}
