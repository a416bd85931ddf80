// Package lifecycle carries out what users ask of a cluster: it takes the lock, observes, plans, and runs the steps.
// It knows providers and distributions only by their interfaces, so each of them gets every verb.
//
// Each verb is a small type in a file of its name, and a list of phases.
package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/faults"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/session"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// NewDriver returns the driver for a cluster's settings.
type NewDriver func(*config.Cluster, progress.Reporter) (distro.Driver, error)

// Cluster is what the verbs share: a session, the provider, the distribution, and what has been observed.
// Use it for one verb, and close it.
type Cluster struct {
	*session.Session
	// Preview is what a dry run has found, beside the steps that the session lists.
	Preview Preview

	capabilities node.Capabilities
	connector    provider.Connector
	provider     provider.Provider
	newDriver    NewDriver
	driver       distro.Driver
	software     *addons.Software

	observer    observe.Observer
	observed    *observe.Cluster
	records     recordStore
	faults      *faults.Set
	crashChecks map[*observe.Node]crashloop.Check
	trustChosen bool
}

// Open connects to nothing.
func Open(s *session.Session, backend provider.Backend, options provider.Options, newDriver NewDriver) *Cluster {
	options.Cluster, options.Report = s.Name, s.Report
	if ask := options.Ask; ask != nil {
		options.Ask = func(question string, secret bool) (string, error) {
			defer s.StopClock()()
			return ask(question, secret)
		}
	}
	c := &Cluster{
		Session: s, capabilities: backend.Capabilities(), connector: backend.Open(options), newDriver: newDriver,
		observer:    observe.Observer{Log: s.Log, ProbeTimeout: s.ProbeTimeout()},
		crashChecks: map[*observe.Node]crashloop.Check{}, faults: &faults.Set{},
	}
	c.software = &addons.Software{Session: s, Source: options.Software.Source}
	c.records = recordStore{log: s.Log, writeTimeout: 4 * s.ProbeTimeout(), committed: c.setAPIBackends}
	c.setObserved(&observe.Cluster{Name: s.Name})
	return c
}

// Close releases the lock, and ends the connections.
func (c *Cluster) Close() {
	c.observed.Close()
	c.Session.Close()
	if c.provider != nil {
		c.provider.Close()
	}
}

// Connect returns the provider, to which it connects once.
func (c *Cluster) Connect(ctx context.Context) (provider.Provider, error) {
	if c.provider == nil {
		connected, err := c.connector.Connect(ctx)
		if err != nil {
			return nil, err
		}
		c.provider = connected
	}
	return c.provider, nil
}

// NotFoundError is a name that is no cluster's.
type NotFoundError struct {
	Name string
	// Hint, if set, says which clusters may be meant.
	Hint string
}

func (e *NotFoundError) Error() string {
	return fmt.Sprintf("cluster %q not found; %s", e.Name, cmp.Or(e.Hint, "'kindlike get clusters' lists them"))
}

func (*NotFoundError) Unwrap() error { return planner.ErrNotFound }

// infrastructure counts towards the timeout, also for a verb that has none as a whole.
func (c *Cluster) infrastructure(ctx context.Context) (provider.Infrastructure, error) {
	ctx, end := c.Bound(ctx)
	defer end()
	if _, err := c.Connect(ctx); err != nil {
		return provider.Infrastructure{}, err
	}
	infra, err := c.provider.Discover(ctx)
	if err != nil && ctx.Err() != nil {
		return infra, retry.GaveUp(ctx, err)
	}
	return infra, err
}

// existingInfrastructure is for a cluster that must exist.
func (c *Cluster) existingInfrastructure(ctx context.Context) (provider.Infrastructure, error) {
	infra, err := c.infrastructure(ctx)
	if err == nil && !infra.Exists() {
		err = &NotFoundError{Name: c.Name}
	}
	return infra, err
}

// lock is for a cluster that must exist.
func (c *Cluster) lock(ctx context.Context) error {
	infra, err := c.existingInfrastructure(ctx)
	if err != nil {
		return err
	}
	return c.Lock(ctx, infra.Locker)
}

// discover reads the machines and the record again.
func (c *Cluster) discover(ctx context.Context) error {
	defer c.Timeline.Begin("Discovering machines")()
	infra, err := c.infrastructure(ctx)
	if err != nil {
		return err
	}
	var reading sync.WaitGroup
	reading.Go(func() { c.faults = faults.Read(ctx, c.provider, infra) })
	observed, err := c.observer.ReadRecords(ctx, c.Name, infra)
	reading.Wait()
	if err != nil {
		return err
	}
	c.observed.Close()
	c.setObserved(observed)
	c.markDisrupted()
	if err := c.trustCAs(ctx, observed.Record.Config); err != nil {
		return err
	}
	if c.driver != nil || observed.Record.Config == nil {
		return nil
	}
	return c.useDriver(observed.Record.Config)
}

func (c *Cluster) setObserved(observed *observe.Cluster) {
	c.observed = observed
	c.records.load(observed)
}

func (c *Cluster) useDriver(settings *config.Cluster) (err error) {
	c.driver, err = c.newDriver(settings, c.Report)
	c.observer.Driver = c.driver
	return err
}

// observe also probes the API and etcd.
func (c *Cluster) observe(ctx context.Context) error { return inOrder(ctx, c.discover, c.probe) }

func (c *Cluster) probe(ctx context.Context) error {
	if !c.observed.Bootstrapped() {
		return nil
	}
	defer c.Timeline.Begin("Probing the API and etcd")()
	done := progress.WaitingOn(ctx, func() string { return "the API servers, etcd or the kubelets have not answered yet" })
	defer done()
	return c.observer.Probe(ctx, c.observed)
}

func (c *Cluster) checkExists(context.Context) error {
	if !c.observed.Infrastructure.Exists() {
		return &NotFoundError{Name: c.Name}
	}
	return nil
}

func (c *Cluster) checkManageable(context.Context) error { return planner.CheckManageable(c.observed) }

func (c *Cluster) setAPIBackends(ctx context.Context) error {
	return c.Effect(func() error {
		return c.provider.SetAPIBackends(ctx, c.records.apiBackends(), c.driver.Requirements().APIPort)
	})
}

// via returns a control plane that works, and if there is one, that is not among those to avoid.
func (c *Cluster) via(avoid ...string) *observe.Node {
	avoid = slices.Concat(avoid, observe.Names(c.disruptedNodes()))
	serving := c.observed.Select(func(n *observe.Node) bool { return n.Serving() && c.records.isMember(n) })
	if i := slices.IndexFunc(serving, func(n *observe.Node) bool { return !slices.Contains(avoid, n.Name()) }); i >= 0 {
		return serving[i]
	}
	// A dry run on a stopped cluster has none that works, and needs only a name.
	return append(serving, c.observed.Select((*observe.Node).ControlPlane)...)[0]
}

// working returns the members that run, as far as is known.
func (c *Cluster) working() []*observe.Node {
	return c.observed.Select(func(n *observe.Node) bool { return n.Up() && c.records.isMember(n) })
}

func (c *Cluster) warn(warnings ...string) {
	for _, warning := range warnings {
		if !slices.Contains(c.Preview.Warnings, warning) {
			c.Report.Notef("Warning: %s", warning)
			c.Preview.Warnings = append(c.Preview.Warnings, warning)
		}
	}
}

func (c *Cluster) run(ctx context.Context, plan *steps.Plan) error {
	return c.Run(ctx, plan, diagnoser{c})
}

func (c *Cluster) undo(ctx context.Context, title string, plan *steps.Plan) error {
	return c.Undo(ctx, title, plan, c.relock)
}

// relock fails if another run has the lock, or has changed the cluster since this one lost it.
func (c *Cluster) relock(ctx context.Context) error {
	infra, err := c.infrastructure(ctx)
	if err != nil {
		return err
	}
	if err := c.Relock(ctx, infra.Locker); err != nil {
		return err
	}
	infra, err = c.infrastructure(ctx)
	if err != nil {
		return err
	}
	now, err := c.observer.ReadRecords(ctx, c.Name, infra)
	if err == nil && c.records.outrankedBy(now.Record) {
		err = errors.New("another command has changed the cluster meanwhile")
	}
	return err
}
