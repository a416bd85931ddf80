package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/docker/docker/api/types/versions"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/engine/doctor"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/container"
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
	// Check is "engine", "cgroups", "inotify", "open files", "disk", "memory", "subnets" or "proxies". Later versions may add checks.
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	// Detail and Remedy are for people. Their wording is not stable.
	Detail string `json:"detail"`
	Remedy string `json:"remedy"`
}

// Doctor checks whether the engine's machine could hold a cluster beside those that run. A nil config is a one-node cluster.
// What it finds is no error. Where the engine cannot be used, that is the only finding.
func (m *Manager) Doctor(ctx context.Context, given *config.Cluster) ([]Finding, error) {
	wanted, j, err := m.accept("", given, CreateOptions{})
	if err != nil {
		return nil, err
	}
	if j.hosts != nil {
		return nil, errors.New("doctor checks container engines; to check hosts, run 'kindlike create cluster --dry-run' with their config")
	}
	var findings []Finding
	err = m.do(ctx, j, func() error {
		on := j.containers.Provider
		builder, err := m.builder(on.Engine)
		if err == nil {
			err = checkEngine(ctx, on)
		}
		if err == nil {
			err = builder.CheckPrivileged(ctx)
		}
		if err != nil {
			return err
		}
		facts, err := gatherFacts(ctx, on, wanted, wanted.Nodes)
		if err != nil {
			return err
		}
		if probed, err := builder.RunInAny(ctx, doctor.ProbeScript); err != nil {
			return fmt.Errorf("the engine cannot run a container: %w", err)
		} else if probed != "" {
			facts.Kernel = doctor.ParseProbe(probed)
		}
		product := map[bool]string{true: "Podman", false: "Docker"}[facts.Podman]
		findings = []Finding{{Check: "engine", Verdict: VerdictOK, Detail: fmt.Sprintf("%s %s at %s runs privileged containers", product, facts.Engine.ServerVersion, on.Engine.Host)}}
		for _, f := range doctor.Examine(facts) {
			findings = append(findings, Finding{Check: f.Check, Verdict: Verdict(f.Verdict), Detail: f.Detail, Remedy: f.Remedy})
		}
		return nil
	})
	if err == nil || ctx.Err() != nil {
		return findings, err
	}
	// Our errors give the cause, and after a semicolon the remedy.
	detail, remedy, _ := strings.Cut(err.Error(), "; ")
	return []Finding{{Check: "engine", Verdict: VerdictProblem, Detail: detail, Remedy: cmp.Or(remedy, "see the engine's own log")}}, nil
}

// checkEngine refuses one on which no node can run.
func checkEngine(ctx context.Context, on *container.Provider) error {
	// This version brought cgroup namespaces.
	if version := on.Engine.ClientVersion(); versions.LessThan(version, "1.41") {
		return fmt.Errorf("the engine speaks version %s of Docker's API, and nodes need 1.41; upgrade to Docker 20.10 or Podman 4, and unset DOCKER_API_VERSION", version)
	}
	return on.Engine.RefuseRootless(ctx)
}

// checkMachine runs the checks that need no container. They go by estimates, so they only warn.
func (m *Manager) checkMachine(ctx context.Context, on *container.Provider, request provider.Request) error {
	if err := checkEngine(ctx, on); err != nil {
		return err
	}
	var nodes []config.Node
	for _, i := range request.New {
		nodes = append(nodes, request.Config.Nodes[i])
	}
	facts, err := gatherFacts(ctx, on, request.Config, nodes)
	if err != nil {
		return err
	}
	for _, f := range doctor.Examine(facts) {
		if f.Verdict == doctor.Problem {
			m.reporter().Notef("Warning: %s: %s\n  %s", f.Check, f.Detail, strings.ReplaceAll(f.Remedy, "\n", "\n  "))
		}
	}
	return nil
}

func gatherFacts(ctx context.Context, on *container.Provider, wanted *config.Cluster, nodes []config.Node) (doctor.Facts, error) {
	f := doctor.Facts{Network: on.NetworkName(), Remote: !on.Engine.Local(), Routes: doctor.LocalRoutes(), Proxies: on.Proxies()}
	var infoErr, subnetErr error
	f.Engine, infoErr = on.Engine.Info(ctx)
	f.Subnet, subnetErr = on.Subnet(ctx)
	containers, listErr := on.List(ctx, "")
	if err := errors.Join(infoErr, subnetErr, listErr); err != nil {
		return f, err
	}
	if f.Podman, f.InVM = on.Engine.IsPodman(ctx), on.Engine.InVM(f.Engine); !f.InVM && !f.Remote {
		f.Kernel = doctor.LocalKernel(f.Engine.DockerRootDir)
	}
	for _, n := range nodes {
		count(&f.Wanted, n.Role)
	}
	for _, c := range containers {
		if c.Running() {
			count(&f.Running, config.Role(c.Role))
		}
	}
	// The config has been validated.
	f.ClusterSubnets, _ = podnetwork.ParseSubnets(wanted.Networking.PodSubnet + "," + wanted.Networking.ServiceSubnet)
	return f, nil
}

func count(size *doctor.Size, role config.Role) {
	switch role {
	case config.ControlPlane:
		size.ControlPlanes++
	case config.Worker:
		size.Workers++
	}
}
