package render

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/input/limit"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// A cluster's record is rendered for status and start, and is not validated again.
func TestRecordedPatchesPastTheLimitsStillApply(t *testing.T) {
	recorded := &config.Cluster{
		KubeadmConfigPatches: []string{"kind: K\ndeep: " + strings.Repeat("{a: ", 150) + "1" + strings.Repeat("}", 150)},
		KubeadmConfigPatchesJSON6902: []config.PatchJSON6902{
			{Kind: "K", Patch: "[{op: add, path: /list/1001/a, value: 1}, {op: copy, from: /kind, path: /copy}]"},
		},
	}
	if recorded.Validate() == nil {
		t.Fatal("the patches are within the limits")
	}
	patches, err := collectPatches(recorded)
	if err != nil {
		t.Fatal(err)
	}
	document, err := defaults{renderer: &renderer{patches: patches}}.patched(patch.Object{"kind": "K"})
	list, _ := document["list"].([]any)
	if err != nil || limit.OfJSON(document).Depth != 151 || len(list) != 1002 || document["copy"] != "K" {
		t.Errorf("got %+v, %v", limit.OfJSON(document), err)
	}
}

func TestNodesThatJoinMatchTheirPeers(t *testing.T) {
	const old = "apiVersion: kubeadm.k8s.io/v1beta2\n"
	stored := (&config.Cluster{
		KubeadmConfigPatches: []string{
			old + "kind: ClusterConfiguration\napiServer: {extraArgs: {api-audiences: theirs}}",
			old + "kind: JoinConfiguration\nnodeRegistration: {kubeletExtraArgs: {node-labels: whose=theirs}}",
			"kind: ClusterConfiguration\ncontrollerManager: {extraArgs: null}",
		},
		Nodes: []config.Node{{Name: "first"}, {Name: "second"}, {Name: "worker", Role: config.Worker}},
	}).WithDefaults()
	version, err := kubeversion.Parse("v1.36.1")
	if err != nil {
		t.Fatal(err)
	}
	address := netip.MustParseAddr("192.0.2.1")
	cluster := distro.Cluster{Config: stored, Capabilities: containers, InitNode: stored.Nodes[0]}
	cluster.Endpoint.V4 = address
	for i, desired := range stored.Nodes {
		address = address.Next()
		member := distro.Member{Node: node.Absent(desired.Name), Index: i, Desired: desired}
		member.Addresses.V4 = address
		member.Version = version
		cluster.Members = append(cluster.Members, member)
	}
	for _, rules := range []record.PatchRules{record.OriginalPatchRules, record.CurrentPatchRules} {
		converted := rules == record.OriginalPatchRules
		cluster.PatchRules = rules
		rendered, err := Render(cluster, "token")
		if err != nil {
			t.Fatal(err)
		}
		if (len(rendered.Summary.Warnings) == 0) != converted {
			t.Errorf("rules %d: got the warnings %q", rules, rendered.Summary.Warnings)
		}
		for _, n := range rendered.Nodes[:2] {
			text := string(n.Config)
			if strings.Contains(text, "api-audiences") != converted ||
				strings.Contains(text, "hostpath-provisioner") == converted {
				t.Errorf("rules %d: got\n%s", rules, text)
			}
		}
		for _, n := range rendered.Nodes[1:] {
			if (n.Registration.Labels["whose"] == "theirs") != converted {
				t.Errorf("rules %d: got the labels %v", rules, n.Registration.Labels)
			}
		}
	}
}
