package container

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine/doctor"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// Diagnose fails if no node can run on the engine.
func (c *Cluster) Diagnose(ctx context.Context, desired *config.Cluster) ([]doctor.Finding, error) {
	builder, err := c.newBuilder()
	if err == nil {
		err = c.Engine().CheckUsable(ctx)
	}
	if err == nil {
		err = builder.CheckPrivileged(ctx)
	}
	if err != nil {
		return nil, err
	}
	facts, err := c.Provider.gatherFacts(ctx, desired, desired.Nodes)
	if err != nil {
		return nil, err
	}
	probed, err := builder.RunInAny(ctx, doctor.ProbeScript)
	if err != nil {
		return nil, fmt.Errorf("the engine cannot run a container: %w", err)
	}
	if probed != "" {
		facts.Kernel = doctor.ParseProbe(probed)
	}
	product := "Docker"
	if facts.Podman {
		product = "Podman"
	}
	detail := fmt.Sprintf("%s %s at %s runs privileged containers", product, facts.Engine.ServerVersion, c.Engine().Host)
	return append([]doctor.Finding{{Check: "engine", Verdict: doctor.OK, Detail: detail}}, doctor.Examine(facts)...), nil
}

// checkEngine runs, once, the checks that need no container. They go by estimates, so they only warn.
func (c *Cluster) checkEngine(ctx context.Context, request provider.Request) error {
	if c.engineChecked {
		return nil
	}
	c.engineChecked = true
	if err := c.Engine().CheckUsable(ctx); err != nil {
		return err
	}
	var nodes []config.Node
	for _, i := range request.New {
		nodes = append(nodes, request.Config.Nodes[i])
	}
	facts, err := c.Provider.gatherFacts(ctx, request.Config, nodes)
	if err != nil {
		return err
	}
	for _, f := range doctor.Examine(facts) {
		if f.Verdict == doctor.Problem {
			c.Report.Notef("Warning: %s: %s\n  %s", f.Check, f.Detail, strings.ReplaceAll(f.Remedy, "\n", "\n  "))
		}
	}
	return nil
}

func (p *Provider) gatherFacts(ctx context.Context, desired *config.Cluster, nodes []config.Node) (doctor.Facts, error) {
	info, infoErr := p.Engine.Info(ctx)
	subnet, subnetErr := p.Subnet(ctx)
	containers, listErr := p.List(ctx, "")
	if err := errors.Join(infoErr, subnetErr, listErr); err != nil {
		return doctor.Facts{}, err
	}
	f := doctor.Facts{
		Engine: info, Podman: p.Engine.IsPodman(ctx), InVM: p.Engine.InVM(info), Remote: !p.Engine.Local(),
		Network: p.NetworkName(), Subnet: subnet, Routes: doctor.LocalRoutes(), Proxies: p.Proxies(),
	}
	if !f.InVM && !f.Remote {
		f.Kernel = doctor.LocalKernel(info.DockerRootDir)
	}
	for _, n := range nodes {
		count(&f.Wanted, n.Role)
	}
	for _, c := range containers {
		if c.Running() {
			count(&f.Running, config.Role(c.Role))
		}
	}
	for text := range strings.SplitSeq(desired.Networking.PodSubnet+","+desired.Networking.ServiceSubnet, ",") {
		if subnet, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
			f.ClusterSubnets = append(f.ClusterSubnets, subnet.Masked())
		}
	}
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
