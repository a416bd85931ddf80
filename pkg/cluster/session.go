package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/kindlike/kindlike/internal/suggest"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro/drivers"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/session"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/backends"
)

// DefaultTimeout is how long a change to a cluster may take unless told otherwise.
const DefaultTimeout = 5 * time.Minute

// call is one call's request for a session on a cluster.
type call struct {
	// command is how others who wait for the cluster's lock are told of the call.
	command, name string
	timeout       time.Duration
	dryRun        bool
	// awaitBoot gives machines that do not answer time to boot. Calls that only read or delete do not wait.
	awaitBoot bool
	// backend defaults to the one that has the cluster.
	backend provider.Backend
	options provider.Options
}

// open connects to nothing.
func (m *Manager) open(c call) (*lifecycle.Cluster, error) {
	if c.timeout < 0 {
		return nil, fmt.Errorf("the timeout is %v; give a positive one", c.timeout)
	}
	s := &session.Session{
		Name: cmp.Or(c.name, config.DefaultName), Command: c.command, Timeout: cmp.Or(c.timeout, DefaultTimeout),
		DryRun: c.dryRun, Report: m.reporter(), Log: m.logger(),
	}
	if c.dryRun {
		s.Log = slog.New(slog.DiscardHandler)
	}
	if c.backend == nil {
		var err error
		c.backend, err = backends.Of(s.Name)
		if err != nil {
			return nil, err
		}
	}
	c.options.AcceptNewHostKeys, c.options.Ask = m.AcceptNewHostKeys, m.Ask
	if c.awaitBoot {
		c.options.BootTimeout = (s.Timeout * 2 / 5).Round(time.Second)
	}
	return lifecycle.Open(s, c.backend, c.options, drivers.New), nil
}

// with does work in a session, and explains its failure.
func (m *Manager) with(ctx context.Context, c call, work func(*lifecycle.Cluster) error) error {
	cluster, err := m.open(c)
	if err != nil {
		return err
	}
	defer m.reportTimings(&cluster.Timeline)
	defer cluster.Close()
	err = withCARemedy(withCause(ctx, work(cluster)))
	if missing, ok := errors.AsType[*lifecycle.NotFoundError](err); ok {
		missing.Hint = similarClusters(ctx, missing.Name)
	}
	if ctx.Err() == nil && errors.Is(err, context.Canceled) {
		return cmp.Or(cluster.TimedOut(), err)
	}
	return err
}

// similarClusters asks about the clusters that a mistyped name may stand for, or is "".
func similarClusters(ctx context.Context, name string) string {
	clusters, _, _ := list(ctx) // Without them, there is other advice.
	var names []string
	for _, each := range clusters {
		names = append(names, each.Name)
	}
	return suggest.DidYouMean(name, names)
}

// ProviderOf says where the nodes of a cluster would be looked for: on hosts, or in containers, for which it
// answers docker whichever the engine is. It asks neither an engine nor any host.
func (*Manager) ProviderOf(name string) (config.Provider, error) {
	backend, err := backends.Of(cmp.Or(name, config.DefaultName))
	return backend.Names()[0], err
}

// Providers returns the values that a config's provider can have. The first is the default.
func Providers() []config.Provider { return backends.Names() }

// Capabilities say what a provider does. Later versions may add fields.
type Capabilities struct {
	// ProvisionsMachines is set if the provider makes the machines, and destroys them with the cluster.
	// Otherwise the user names each one, and it holds more than the cluster.
	ProvisionsMachines bool
}

// CapabilitiesOf takes a config's provider, or the answer of [Manager.ProviderOf]. "" is the default provider.
func CapabilitiesOf(name config.Provider) (Capabilities, error) {
	backend, err := backendFor((&config.Cluster{Provider: name}).WithDefaults())
	if err != nil {
		return Capabilities{}, err
	}
	return Capabilities{ProvisionsMachines: backend.Capabilities().ProvisionsMachines}, nil
}

func backendFor(desired *config.Cluster) (provider.Backend, error) {
	backend, err := backends.Named(desired.Provider)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", desired.Locate("provider"), err)
	}
	return backend, nil
}
