package imageload

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
)

const (
	// leaseLabel marks the leases that have a lock, with the version of that arrangement.
	leaseLabel, leaseVersion = "kindlike.load", "1"
	// leaseLife is for a load that was killed and that no other follows.
	leaseLife = 6 * time.Hour
)

// lease keeps containerd's collector off one load's blobs, partial ones included.
//
// While the load runs, it keeps an empty write open under the lease's ID. containerd allows one writer for each name,
// and closes it with its connection. So that write is a lock, and whoever can take it knows that the load is gone.
type lease struct {
	client *containerd.Client
	id     string
	lock   content.Writer
}

// takeLease first removes what killed loads have left. The lock lasts as long as ctx.
func takeLease(ctx context.Context, client *containerd.Client) (*lease, error) {
	if err := releaseAbandoned(ctx, client); err != nil {
		return nil, err
	}
	// The lock comes first, or another load could take the lease for an abandoned one.
	l, err := lockLease(ctx, client, "kindlike-load-"+rand.Text())
	if err != nil {
		return nil, err
	}
	_, err = client.LeasesService().Create(ctx,
		leases.WithID(l.id), leases.WithLabel(leaseLabel, leaseVersion), leases.WithExpiration(leaseLife))
	if err != nil {
		return nil, errors.Join(err, l.release(ctx))
	}
	return l, nil
}

func lockLease(ctx context.Context, client *containerd.Client, id string) (*lease, error) {
	lock, err := client.ContentStore().Writer(ctx, content.WithRef(id))
	return &lease{client: client, id: id, lock: lock}, err
}

func releaseAbandoned(ctx context.Context, client *containerd.Client) error {
	all, err := client.LeasesService().List(ctx, fmt.Sprintf("labels.%q==%s", leaseLabel, leaseVersion))
	if err != nil {
		return err
	}
	for _, other := range all {
		abandoned, err := lockLease(ctx, client, other.ID)
		if errdefs.IsUnavailable(err) {
			continue // Its load is running.
		}
		if err != nil {
			return err
		}
		// The space may be what this load needs, so it waits for the collector.
		if err := abandoned.release(ctx, leases.SynchronousDelete); err != nil {
			return fmt.Errorf("removing what an earlier load left: %w", err)
		}
	}
	return nil
}

// release removes the lease and then its lock. Either may be gone already.
func (l *lease) release(ctx context.Context, options ...leases.DeleteOpt) error {
	defer l.lock.Close()
	err := l.client.LeasesService().Delete(ctx, leases.Lease{ID: l.id}, options...)
	if err != nil && !errdefs.IsNotFound(err) {
		return err
	}
	if err := l.client.ContentStore().Abort(ctx, l.id); !errdefs.IsNotFound(err) {
		return err
	}
	return nil
}
