package planner

import (
	"context"
	"os"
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
