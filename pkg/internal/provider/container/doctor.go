package container

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/engine/doctor"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// Diagnose fails if no node can run on the engine.
func (c *clusterProvider) Diagnose(ctx context.Context, desired *config.Cluster) ([]doctor.Finding, error) {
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
	facts, err := c.client.facts(ctx, desired, desired.Nodes)
	if err != nil {
		return nil, err
	}
	probed, err := builder.RunInAny(ctx, doctor.ProbeScript)
	if err != nil {
		return nil, &engine.Problem{Cause: "the engine cannot run a container", Remedy: "check the engine's log", Err: err}
	}
	if probed != "" {
		facts.Kernel = doctor.ParseProbe(probed)
	}
	detail := fmt.Sprintf("%s %s at %s runs privileged containers",
		c.client.Product(ctx), facts.Engine.ServerVersion, c.client.Host)
	usable := doctor.Finding{Check: "engine", Verdict: doctor.OK, Detail: detail}
	return append([]doctor.Finding{usable}, doctor.Examine(facts)...), nil
}

// checkEngine runs, once, the checks that need no container. They go by estimates, so they only warn.
func (c *clusterProvider) checkEngine(ctx context.Context, request provider.Request) error {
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
	facts, err := c.client.facts(ctx, request.Config, nodes)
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

func (e engineClient) facts(ctx context.Context, desired *config.Cluster, nodes []config.Node) (doctor.Facts, error) {
	info, infoErr := e.Info(ctx)
	shared, networkErr := inspectNetwork(ctx, e.Engine, e.networkName())
	containers, listErr := e.list(ctx, "")
	if err := errors.Join(infoErr, ignoreNotFound(networkErr), listErr); err != nil {
		return doctor.Facts{}, err
	}
	f := doctor.Facts{
		Engine: info, Podman: e.IsPodman(ctx), InVM: e.InVM(info), Remote: !e.Local(),
		Network: e.networkName(), Subnet: shared.subnet, Routes: doctor.LocalRoutes(),
	}
	proxy := usersProxy(e.Host)
	f.Proxies = slices.DeleteFunc([]secret.Value{proxy.HTTP, proxy.HTTPS}, secret.Value.Empty)
	if !f.InVM && !f.Remote {
		f.Kernel = doctor.LocalKernel(info.DockerRootDir)
	}
	for _, n := range nodes {
		count(&f.Desired, n.Role)
	}
	for _, c := range containers {
		if c.running() {
			count(&f.Running, config.Role(c.role))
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
