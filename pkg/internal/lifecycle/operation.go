// Package lifecycle carries out what users ask of a cluster: it takes the lock, observes, plans, and runs the steps.
// It knows providers and distributions only by their interfaces, so each of them gets every operation.
package lifecycle

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Operation is one command on one cluster. Use it once, and close it.
type Operation struct {
	Cluster  string
	Provider provider.Provider
	// NewDriver returns the driver for a cluster's settings.
	NewDriver func(*config.Cluster) (distro.Driver, error)
	Report    progress.Reporter
	Log       *slog.Logger

	// Command is how those who wait for the lock are told of this one.
	Command string
	// Timeout bounds everything but getting software, and undoing.
	Timeout time.Duration
	// NoWait leaves out the last wait until the cluster is usable, and Retain the undoing of a failed join.
	NoWait, Retain bool
	// Forget lets a node be removed whose machine cannot be asked anything.
	Forget bool
	// DiscardVolumes lets nodes be removed although some of their volumes cannot be saved.
	DiscardVolumes bool
	// DryRun, if set, is filled in with what would be done, and nothing is.
	DryRun *Rehearsal
	// Timeline has what has been done, and when.
	Timeline steps.Timeline

	observer *observe.Observer
	driver   distro.Driver
	observed *observe.Cluster
	// record is the newest that was read or written.
	record record.Record
	// network is that of the latest design.
	network node.Network
	waiting
	unlock   func()
	lockLost atomic.Bool
	// offline is set for a dry run that must connect to nothing.
	offline bool
}

// Rehearsal is what an operation would do.
type Rehearsal struct {
	// Stages follow each other. Within one, steps are in the order in which they start.
	Stages [][]*steps.Step
	// Nodes are those that would be made.
	Nodes    []RehearsedNode
	Volumes  []VolumeChange
	Warnings []string
}

// RehearsedNode is a node that would be made.
type RehearsedNode struct {
	record.Node
	provider.NodeImage
	ShownConfig string
}

// Close releases the lock, and ends the connections.
func (o *Operation) Close() {
	if o.observed != nil {
		o.observed.Close()
	}
	if o.unlock != nil {
		defer o.Timeline.Begin("Releasing the lock")()
		o.unlock()
	}
}

// Brief is how long a thing may take that needs no waiting. It follows the timeout, for slow machines.
func (o *Operation) Brief() time.Duration { return max(o.Timeout/40, 7*time.Second) }

// open takes the lock of a cluster that must exist.
func (o *Operation) open(ctx context.Context) (context.Context, error) {
	infra, err := o.Provider.Discover(ctx)
	if err != nil {
		return nil, err
	}
	if !infra.Exists() {
		return nil, ClusterNotFound(o.Cluster)
	}
	return o.lock(ctx)
}

// ClusterNotFound is the error for a name that is no cluster's.
func ClusterNotFound(name string) error {
	return fmt.Errorf("cluster %q %w; 'kindlike get clusters' lists them", name, planner.ErrNotFound)
}

// look reads the machines and the record again.
func (o *Operation) look(ctx context.Context) error {
	defer o.Timeline.Begin("Looking at the machines")()
	observed, err := o.observer.Discover(ctx)
	if err != nil {
		return err
	}
	if o.observed != nil {
		o.observed.Close()
	}
	if o.observed, o.record = observed, observed.Record; o.driver != nil || o.record.Config == nil {
		return nil
	}
	return o.drive(o.record.Config)
}

// drive chooses the driver.
func (o *Operation) drive(settings *config.Cluster) (err error) {
	o.driver, err = o.NewDriver(settings)
	o.observer.Driver = o.driver
	return err
}

// APIPort is where the control planes of a cluster that was observed serve the API.
func (o *Operation) APIPort() int { return o.driver.Requirements().APIPort }

// observe also asks the API and etcd.
func (o *Operation) observe(ctx context.Context) error {
	if err := o.look(ctx); err != nil || !o.observed.Bootstrapped() {
		return err
	}
	defer o.Timeline.Begin("Asking the API and etcd")()
	done := progress.WaitingOn(ctx, func() string { return "the API servers, etcd or the kubelets have not answered yet" })
	defer done()
	return o.observer.Probe(ctx, o.observed)
}

// Observe returns the cluster as it is now. It takes no lock.
func (o *Operation) Observe(ctx context.Context) (*observe.Cluster, error) {
	if o.observer == nil {
		o.begin()
	}
	if err := o.observe(ctx); err != nil {
		return nil, err
	}
	if !o.observed.Infrastructure.Exists() {
		return nil, ClusterNotFound(o.Cluster)
	}
	return o.observed, nil
}
