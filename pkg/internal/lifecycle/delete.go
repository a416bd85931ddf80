package lifecycle

import (
	"context"
	"errors"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeconfig"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/session"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// deletion removes all that there is of a cluster.
type deletion struct {
	*Cluster
	kubeconfig string
	infra      provider.Infrastructure
	removed    []string
}

// Delete returns the names of the machines that it removed. A cluster that is not there is no error.
// It takes the cluster out of a kubeconfig file, or with "", out of all that kubectl reads.
func (c *Cluster) Delete(ctx context.Context, kubeconfig string) (removed []string, err error) {
	d := &deletion{Cluster: c, kubeconfig: kubeconfig}
	bounded, end := c.Bound(ctx)
	defer end()
	if err := d.discoverMachines(bounded); err != nil {
		return nil, err
	}
	locked, err := d.tryToLock(bounded)
	if err != nil {
		return nil, err
	}
	if locked {
		ctx = bounded
	}
	// Deleting is the remedy for everything else, and has no timeout to raise.
	defer c.StopClock()()
	err = inOrder(ctx, d.removeMachines, d.cleanUp)
	return d.removed, err
}

func (d *deletion) discoverMachines(ctx context.Context) (err error) {
	d.infra, err = d.Machines(ctx)
	if err != nil && !errors.Is(err, planner.ErrNotFound) {
		return err
	}
	d.Report.Notef("Deleting cluster %q ...", d.Name)
	return nil
}

// tryToLock goes on without the lock if a full disk or a broken image keeps anyone from taking it.
func (d *deletion) tryToLock(ctx context.Context) (locked bool, err error) {
	if !d.infra.Exists() {
		return false, nil
	}
	err = d.Lock(ctx, d.infra.Locker)
	_, busy := errors.AsType[*provider.LockedError](err)
	interrupted := ctx.Err() != nil && !session.IsTimeout(context.Cause(ctx))
	if err == nil || busy || interrupted {
		return err == nil, err
	}
	d.Log.Info("going on without the lock: " + err.Error())
	return false, nil
}

func (d *deletion) removeMachines(ctx context.Context) (err error) {
	if d.infra.Exists() {
		d.removed, err = d.deleteMachines(ctx)
	}
	return err
}

func (d *deletion) cleanUp(ctx context.Context) error {
	err := d.provider.CleanUp(ctx, d.removed)
	if _, mayExist := errors.AsType[*provider.UnavailableError](err); mayExist {
		return err
	}
	return errors.Join(err, kubeconfig.Remove(ctx, d.kubeconfig, d.Name))
}

func (c *Cluster) deleteMachines(ctx context.Context) ([]string, error) {
	defer c.StopClock()()
	return c.provider.Delete(ctx)
}
