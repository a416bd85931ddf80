package lifecycle

import (
	"context"
	"errors"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// Delete removes all that there is of the cluster, and returns the machines' names.
func (o *Operation) Delete(ctx context.Context) ([]string, error) {
	locked, err := o.open(ctx)
	_, busy := errors.AsType[*provider.LockedError](err)
	switch {
	case errors.Is(err, planner.ErrNotFound):
		return nil, nil
	case busy || ctx.Err() != nil:
		return nil, err
	case err == nil:
		ctx = locked
	default:
		// A full disk or a broken image can keep anyone from taking the lock, and deleting is the remedy.
		o.Log.Info("going on without the lock: " + err.Error())
	}
	return o.Provider.Delete(ctx)
}
