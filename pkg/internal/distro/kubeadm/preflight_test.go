package kubeadm

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// checkedHost reports as RunChecks does in kubeadm's app/preflight/checks.go (v1.34.3): an ignored check's errors
// become warnings, and the flag is added to the config's list, in which "all" must stand alone.
type checkedHost struct {
	node.Absent
	problems, ignored []string
	runs              int
}

func (h *checkedHost) Run(_ context.Context, command node.Command) (err error) {
	h.runs++
	ignored := slices.Clone(h.ignored)
	if check, given := strings.CutPrefix(command.Args[len(command.Args)-1], "--ignore-preflight-errors="); given {
		ignored = append(ignored, check)
	}
	all := slices.Contains(ignored, "all")
	if all && len(ignored) > 1 {
		return node.ExitStatus(3)
	}
	for _, problem := range h.problems {
		check, text, _ := strings.Cut(problem, ": ")
		level := "WARNING"
		if !all && !slices.Contains(ignored, check) {
			level, err = "ERROR", node.ExitStatus(1)
		}
		_, _ = fmt.Fprintf(command.Stderr, "\t[%s %s]: %s\n", level, check, text)
	}
	return err
}

func TestPreflightAllowsCgroupV1AndNothingElse(t *testing.T) {
	const (
		v1         = "SystemVerification: cgroups v1 support is deprecated and will be removed in a future release."
		controller = "SystemVerification: missing required cgroups: memory"
		cpus       = "NumCPU: too few"
	)
	in := &installer{Cluster: distro.Cluster{Config: &config.Cluster{Provider: config.SSHProvider}}}
	init := func(ctx context.Context, member distro.Member) error {
		return preflight(ctx, member, in.phaseCommand("preflight"))
	}
	for name, do := range map[string]distro.Action{"join": in.joinWorker, "init": init} {
		for _, test := range []struct {
			host    checkedHost
			runs    int
			refusal string
		}{
			{runs: 1},
			{host: checkedHost{problems: []string{v1}}, runs: 2},
			{host: checkedHost{problems: []string{v1, cpus}, ignored: []string{"NumCPU"}}, runs: 2},
			{host: checkedHost{problems: []string{v1, cpus}, ignored: []string{"all"}}, runs: 1},
			{host: checkedHost{problems: []string{v1, controller}}, runs: 1, refusal: "missing required cgroups"},
			{host: checkedHost{problems: []string{cpus, v1}}, runs: 1, refusal: "Mend the other errors"},
			{host: checkedHost{problems: []string{controller}}, runs: 1, refusal: "missing required cgroups"},
		} {
			g, outcome := NewWithT(t), Succeed()
			if test.refusal != "" {
				outcome = MatchError(ContainSubstring(test.refusal))
			}
			g.Expect(do(t.Context(), distro.Member{Node: &test.host})).To(outcome, "%s: %v", name, test.host.problems)
			g.Expect(test.host.runs).To(Equal(test.runs), "%s: %v", name, test.host.problems)
		}
	}
}
