package cluster

import (
	"context"
	"errors"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// Verdict is how a check came out.
type Verdict string

// The verdicts. With a problem, the cluster is likely to fail.
const (
	VerdictOK      Verdict = "ok"
	VerdictWarning Verdict = "warning"
	VerdictProblem Verdict = "problem"
	VerdictUnknown Verdict = "unknown"
)

// Finding is the result of one check.
type Finding struct {
	// Check is "engine", "cgroups", "inotify", "open files", "disk", "memory", "subnets" or "proxies".
	// Later versions may add checks.
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	// Detail and Remedy are for people. Their wording is not stable.
	Detail string `json:"detail"`
	Remedy string `json:"remedy"`
}

// Doctor checks whether the engine's machine could hold a cluster beside those that run.
// A nil config is a one-node cluster.
// What it finds is no error. Where the engine cannot be used, that is the only finding.
func (m *Manager) Doctor(ctx context.Context, given *config.Cluster) ([]Finding, error) {
	desired, c, err := m.accept(given, CreateOptions{})
	if err != nil {
		return nil, err
	}
	unsupported := errors.New("doctor checks container engines; " +
		"to check hosts, run 'kindlike create cluster --dry-run' with their config")
	var findings []Finding
	err = m.with(ctx, c, func(cluster *lifecycle.Cluster) error {
		connected, err := cluster.Connect(ctx)
		if err != nil {
			return err
		}
		onEngine, ok := connected.(provider.EngineProvider)
		if !ok {
			return unsupported
		}
		all, err := onEngine.Diagnose(ctx, desired)
		for _, f := range all {
			findings = append(findings, Finding{Check: f.Check, Verdict: Verdict(f.Verdict), Detail: f.Detail, Remedy: f.Remedy})
		}
		return err
	})
	if err == nil || ctx.Err() != nil || errors.Is(err, unsupported) {
		return findings, err
	}
	return []Finding{engineFinding(err)}, nil
}

func engineFinding(err error) Finding {
	finding := Finding{Check: "engine", Verdict: VerdictProblem, Detail: err.Error(), Remedy: "see the engine's own log"}
	if problem, ok := errors.AsType[*engine.Problem](err); ok {
		// What is around the problem, such as a second engine's, belongs to the advice.
		finding.Detail = problem.Cause
		finding.Remedy = strings.TrimPrefix(err.Error(), problem.Cause+"; ")
	}
	return finding
}
