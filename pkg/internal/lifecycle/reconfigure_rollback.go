package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/backup"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// This file takes back a change of settings that has failed, or was cut off.

func (r *reconfigure) rollBack(ctx context.Context, cause error) error {
	r.RestartClock()
	if err := r.undo(ctx, rollingBack, &r.plan); err != nil {
		return fmt.Errorf("%w\n%w\n'kindlike start cluster --name %s' finishes the rollback", cause, err, r.Name)
	}
	return fmt.Errorf("%w\nThe settings were rolled back", cause)
}

func (c *Cluster) discardBackups(ctx context.Context, nodes []*observe.Node) error {
	// One that is left does no harm without its mark.
	if err := parallel.Each(nodes, func(n *observe.Node) error { return backup.On(n).Discard(ctx) }); err != nil {
		c.Log.Info("could not remove a backup of the settings: " + err.Error())
	}
	return nil
}

// halfConfigured returns the running nodes that a change of settings has reached, and not finished.
func (c *Cluster) halfConfigured() []*observe.Node {
	return c.observed.Select(func(n *observe.Node) bool {
		listed := c.records.Find(n.Name())
		return n.Running && listed != nil && listed.Phase == record.Member && listed.Reconfiguring != nil
	})
}

// undoInterruptedChange rolls back a change of settings whose command was cut off. The API need not work.
func (c *Cluster) undoInterruptedChange(ctx context.Context) error {
	var plan steps.Plan
	if nodes := c.halfConfigured(); len(nodes) > 0 {
		const title = "Rolling back an unfinished change of settings"
		plan.Add(steps.Step{Title: title, Nodes: observe.Names(nodes), Do: c.rollBackSettings})
	}
	return c.run(ctx, &plan)
}

// rollBackSettings begins with the node that was changed last, which is the only one that may be broken.
func (c *Cluster) rollBackSettings(ctx context.Context) error {
	nodes := c.halfConfigured()
	if len(nodes) == 0 {
		return nil
	}
	installed, err := readInstalled(ctx, c.observed.Select(func(n *observe.Node) bool { return n.Running && n.Joined() }))
	if err != nil {
		return err
	}
	rendered, err := c.renderInPlace(c.records.Record, installed)
	if err != nil {
		return err
	}
	restore := func(n *observe.Node) error {
		restarts := restartsOf(c.records.Find(n.Name()).Reconfiguring)
		return turn{c, n, rendered.Rendered}.restore(ctx, rendered.installer.Maintain(n.Name()), restarts)
	}
	// Until all have the old files, a kubelet may read the new settings from the API again, and refuse them.
	if _, rereads := rendered.installer.Maintain(nodes[0].Name()).(distro.Rereader); rereads {
		for _, n := range slices.Backward(filter(nodes, (*observe.Node).ControlPlane)) {
			if err := restore(n); err != nil && !isKubeletCrash(err) {
				return fmt.Errorf("on %s: %w", n.Name(), err)
			}
		}
	}
	next, published := c.records.Record, []distro.Component{}
	for _, n := range slices.Backward(nodes) {
		if err := restore(n); err != nil {
			return fmt.Errorf("on %s: %w", n.Name(), err)
		}
		entry := *next.Find(n.Name())
		published, entry.Reconfiguring = append(published, restartsOf(entry.Reconfiguring)...), nil
		next = next.With(entry)
	}
	if err := rendered.installer.Maintain(c.via().Name()).Publish(ctx, published); err != nil {
		return err
	}
	if err := c.records.commit(ctx, next); err != nil {
		return err
	}
	return c.discardBackups(ctx, nodes)
}

func restartsOf(mark *record.Reconfiguring) (restarts []distro.Component) {
	for _, name := range mark.Restarts {
		restarts = append(restarts, distro.Component(name))
	}
	return restarts
}

func isKubeletCrash(err error) bool {
	crash, ok := errors.AsType[*crashloop.Crash](err)
	return ok && crash.Component == string(distro.Kubelet)
}

// restore does not wait for the node's pods, which may need the settings that the API holds to be put back too.
func (t turn) restore(ctx context.Context, configurer distro.Configurer, restarts []distro.Component) error {
	if err := backup.On(t.node).Restore(ctx); err != nil {
		return err
	}
	if slices.Contains(restarts, distro.Containerd) {
		if err := restartContainerd(ctx, t.node); err != nil {
			return err
		}
	}
	if err := configurer.Restart(ctx, restarts); err != nil || !t.node.ControlPlane() {
		return err
	}
	return t.awaitControlPlane(ctx)
}
