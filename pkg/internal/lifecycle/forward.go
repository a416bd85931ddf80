package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// forwards are a cluster's port forwards.
type forwards struct {
	*Cluster
	proxies  provider.ServiceProxyProvider
	existing []provider.Forwarder
}

func (f *forwards) connect(ctx context.Context) error {
	connected, err := f.Connect(ctx)
	if err != nil {
		return err
	}
	var supported bool
	f.proxies, supported = connected.(provider.ServiceProxyProvider)
	if !supported {
		return fmt.Errorf("forward is not supported with the provider %s, which cluster %q has; "+
			"use its node ports, or 'kubectl port-forward'", f.connector.Name(), f.Name)
	}
	return nil
}

func (f *forwards) list(ctx context.Context) (err error) {
	if _, err := f.Machines(ctx); err != nil {
		return err
	}
	f.existing, err = f.proxies.Forwards(ctx)
	return err
}

func (f *forwards) find(hostPort int32, protocol config.Protocol) *provider.Forwarder {
	for i, each := range f.existing {
		if each.HostPort == hostPort && each.Protocol == protocol {
			return &f.existing[i]
		}
	}
	return nil
}

func portName(port int32, protocol config.Protocol) string {
	return fmt.Sprintf("%d/%s", port, strings.ToLower(string(protocol)))
}

// Forwards are in the order of their host ports.
func (c *Cluster) Forwards(ctx context.Context) ([]provider.Forwarder, error) {
	f := &forwards{Cluster: c}
	err := inOrder(ctx, f.connect, f.list)
	return f.existing, err
}

// RemoveForward closes a port.
func (c *Cluster) RemoveForward(ctx context.Context, hostPort int32, protocol config.Protocol) error {
	f := &forwards{Cluster: c}
	if err := inOrder(ctx, f.connect, f.list); err != nil {
		return err
	}
	if found := f.find(hostPort, protocol); found != nil {
		return found.Destroy(ctx)
	}
	return fmt.Errorf("forward %s %w in cluster %q; 'kindlike forward list --name %[3]s' lists them",
		portName(hostPort, protocol), planner.ErrNotFound, c.Name)
}

// addForward opens one port.
type addForward struct {
	forwards
	desired provider.Forward
	// targetPort is the number or the name of one of the target's ports, or "" for its only one.
	targetPort string
}

// AddForward returns once the forward serves. One to a Service or a workload gets its Port from targetPort.
func (c *Cluster) AddForward(
	ctx context.Context, desired provider.Forward, targetPort string,
) (provider.Forward, error) {
	ctx, end := c.Bound(ctx)
	defer end()
	a := &addForward{forwards{Cluster: c}, desired, targetPort}
	err := inOrder(ctx, a.connect, c.lock, c.observe, c.checkManageable, c.checkUp, func(ctx context.Context) error {
		plan := steps.Plan{NoDiagnosis: true}
		plan.Add(steps.Step{Title: "Opening the port", Do: func(ctx context.Context) error {
			// Under the lock, so that no other command adds the same port meanwhile.
			return inOrder(ctx, a.resolveTarget, a.list, a.open)
		}})
		return c.run(ctx, &plan)
	})
	return a.desired, err
}

func (c *Cluster) checkUp(context.Context) error {
	if len(c.observed.Select((*observe.Node).Serving)) > 0 && !c.observed.EndpointDown() {
		return nil
	}
	down := fmt.Errorf("cluster %q is not up; run 'kindlike start cluster --name %[1]s'", c.Name)
	return errors.Join(down, c.observed.APIProblem)
}

func (a *addForward) open(ctx context.Context) error {
	if old := a.find(a.desired.HostPort, a.desired.Protocol); old != nil {
		// A workload that was made again may have another selector.
		updated := old.Forward
		updated.Workload.Selector = a.desired.Workload.Selector
		if updated != a.desired {
			return fmt.Errorf("the port %d is forwarded elsewhere already; run 'kindlike forward remove %s' first",
				old.HostPort, portName(old.HostPort, old.Protocol))
		}
		if old.Running && old.Forward == a.desired {
			return nil
		}
		// One that a killed run left may lack its files.
		if err := old.Destroy(ctx); err != nil {
			return err
		}
	}
	token, err := addons.ServiceProxyToken(ctx, a.via().API)
	if err != nil {
		return err
	}
	a.desired, err = a.proxies.AddForward(ctx, a.desired, token)
	return err
}
