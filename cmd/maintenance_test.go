package cmd

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

// The engine's absence is the error only once all the input has been accepted.
func TestMaintenanceCommandsCheckTheirInputFirst(t *testing.T) {
	inEmptyHome(t)
	const (
		accepted = "no Docker engine answers"
		upgrade  = "upgrade cluster --kubernetes-version "
		stdin    = "kind: Cluster\napiVersion: kindlike/v1alpha1\nkubernetesVersion: newest"
	)
	for args, want := range map[string][]string{
		"upgrade":                          {"needs a subcommand"},
		"upgrade cluster":                  {"no version was given", "--kubernetes-version"},
		upgrade + "latest":                 {`"latest" is not a Kubernetes version`, "1.34.3"},
		upgrade + "1.34 lab":               {"--name lab"},
		upgrade + "1.34 --timeout 0":       {"positive"},
		upgrade + "1.34 --no-snapshot":     {accepted},
		upgrade + "1.34 --dry-run":         {accepted},
		upgrade + "1.34 --nodes a,b c":     {accepted},
		"renew certs lab":                  {"--name lab"},
		"renew certs --timeout -1s":        {"positive"},
		"renew certs --kubeconfig typo":    {"typo", "a file that has the cluster"},
		"renew certs":                      {accepted},
		"recover cluster lab":              {"--name lab"},
		"recover cluster --snapshot gone":  {`"gone"`, "get snapshots"},
		"recover cluster --yes":            {accepted},
		"apply --config -":                 {"<stdin>:3: kubernetesVersion", "1.34.3"},
		"create node --label pool":         {"has no value", "pool=VALUE"},
		"create node --label a_=b":         {`"a_"`},
		"create node --taint gpu=true":     {"has no effect", "gpu=true:NoSchedule"},
		"create node --taint gpu:Never":    {`"Never"`, "NoSchedule"},
		"create node --taint a:NoSchedule": {accepted},
	} {
		_, stderr := runFailing(t, stdin, args)
		for _, part := range want {
			if !strings.Contains(stderr, part) || strings.Contains(stderr, "ERROR: .") {
				t.Errorf("%s: want %q, got %q", args, part, stderr)
			}
		}
	}
}

func TestLabelsAndTaintsAreWrittenAsForKubectl(t *testing.T) {
	g := NewWithT(t)
	var got cluster.CreateNodesOptions
	labels, taints := []string{"example.com/pool=gpu", "empty="}, []string{"gpu=true:NoSchedule", "spot:NoExecute"}
	g.Expect(parseLabelsAndTaints(labels, taints, &got)).To(Succeed())
	g.Expect(got.Labels).To(Equal(map[string]string{"example.com/pool": "gpu", "empty": ""}))
	g.Expect(got.Taints).To(Equal([]config.Taint{
		{Key: "gpu", Value: "true", Effect: "NoSchedule"}, {Key: "spot", Effect: "NoExecute"},
	}))
}

func TestARecoverySaysWhatMayBeLost(t *testing.T) {
	g := NewWithT(t)
	r := cluster.Recovery{From: "a", Copy: "/copy"}
	g.Expect(describeRecovery(r)).To(HaveExactElements(
		And(ContainSubstring("the data of a"), ContainSubstring("may be lost")), ContainSubstring("/copy")))
	r.Rejoining, r.Lost, r.Unreachable = []string{"b"}, []string{"c", "d"}, []string{"d"}
	r.SnapshotTaken = time.Date(2030, time.June, 1, 12, 0, 0, 0, time.UTC)
	g.Expect(describeRecovery(r)).To(HaveExactElements(
		ContainSubstring("All changes since 2030-06-01 12:00:00 UTC are lost"), ContainSubstring("The data of b is replaced"),
		ContainSubstring("/copy"), ContainSubstring("c, d. Any volumes on them are lost."),
		ContainSubstring("Keep d switched off")))
}

func TestARecoveryNeedsATerminalOrYes(t *testing.T) {
	for _, yes := range []bool{false, true} {
		g := NewWithT(t)
		var stderr strings.Builder
		a := &app{stdin: strings.NewReader("yes\n"), stdout: &stderr, stderr: &stderr}
		g.Expect(a.run(t.Context(), []string{"version"})).To(BeZero())
		a.yes = yes
		err := a.confirmRecovery(t.Context(), "lab", cluster.Recovery{From: "a"})
		g.Expect(stderr.String()).To(ContainSubstring("may be lost"))
		if yes {
			g.Expect(err).To(Succeed())
		} else {
			g.Expect(err).To(MatchError(ContainSubstring("pass --yes to recover the cluster")))
		}
	}
}

func TestSettingsAreShownWithWhatRestarts(t *testing.T) {
	NewWithT(t).Expect(describeSettings("Changes", "restarts", []cluster.SettingChange{
		{Name: "maxPods", From: "110", To: "9", Restarts: "kubelet", Nodes: []string{"a", "b"}},
		{Name: "hosts.toml", To: "a new file", Nodes: []string{"a"}},
		{Name: "registryPort", From: "5001"},
	})).To(And(
		ContainSubstring("maxPods: 110 -> 9 (restarts kubelet on a, b)\n"),
		ContainSubstring("hosts.toml: unset -> a new file (on a)\n"), ContainSubstring("registryPort: 5001 -> unset\n")))
}

func TestTheNextExpirySaysWhereTheCertificateIs(t *testing.T) {
	end := time.Date(2030, time.June, 1, 0, 0, 0, 0, time.UTC)
	for node, want := range map[string]string{"a": "2030-06-01 (/file on a).", "": "2030-06-01 (/file)."} {
		got := describeExpiry(&cluster.Certificate{Node: node, Path: "/file", NotAfter: end})
		NewWithT(t).Expect(got).To(HaveSuffix(want))
	}
}
