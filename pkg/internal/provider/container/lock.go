package container

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// The lock is a container, because names are unique on an engine, whichever machines its clients
// are on. It runs for as long as its holder keeps writing to it, and the engine removes it when it ends.
const (
	holderLabel = "kindlike.lock-holder"
	// startDelay spares a quick command the starting and stopping of its lock, which it holds by the name alone.
	startDelay = time.Second
	// startTimeout is how long a lock may stay unstarted before its maker is taken for dead.
	startTimeout = 5 * time.Second
	pollInterval = 100 * time.Millisecond
)

func (c *clusterProvider) lockName() string { return c.Cluster + "-kindlike-lock" }

// TryLock takes the cluster's lock.
func (c *clusterProvider) TryLock(ctx context.Context, holder string, lost func(error)) (release func(), err error) {
	image, err := c.lockImage(ctx)
	if err != nil {
		return nil, err
	}
	d := definition{name: c.lockName()}
	d.Config = container.Config{Image: image, Labels: map[string]string{holderLabel: holder}}
	id, err := c.client.createHeld(ctx, d)
	if engine.IsNameConflict(err) {
		return nil, c.explainLock(ctx)
	} else if err != nil {
		return nil, fmt.Errorf("locking the cluster: %w", err)
	}
	lasting := context.WithoutCancel(ctx)
	held, end := context.WithCancel(lasting)
	var holding sync.WaitGroup
	holding.Go(func() { c.holdLock(held, id, lost) })
	return sync.OnceFunc(func() {
		end()
		holding.Wait()
		_ = c.client.resetCPUWeights(lasting, c.Cluster) // A create that was killed has left them raised.
		c.client.removeHeld(ctx, id)
	}), nil
}

// holdLock starts a lock after startDelay, and keeps it running until held ends.
func (c *clusterProvider) holdLock(held context.Context, id string, lost func(error)) {
	select {
	case <-held.Done():
		return
	case <-time.After(startDelay):
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(held), 5*time.Minute)
	defer cancel()
	letGo, err := c.client.hold(ctx, id, lost)
	defer letGo()
	if err != nil {
		lost(fmt.Errorf("the cluster's lock could not be kept; run the command again: %w", err))
	}
	<-held.Done()
}

// lockImage is one that the engine is sure to have.
func (c *clusterProvider) lockImage(ctx context.Context) (string, error) {
	for _, image := range c.images {
		return image.Name, nil
	}
	containers, err := c.client.list(ctx, c.Cluster)
	if len(containers) == 0 {
		return "", cmp.Or(err, fmt.Errorf("cluster %q has just been deleted", c.Cluster))
	}
	return containers[0].image, nil
}

// explainLock says who has the lock, and clears one whose maker died before starting it.
func (c *clusterProvider) explainLock(ctx context.Context) error {
	details, err := c.client.ContainerInspect(ctx, c.lockName())
	if cerrdefs.IsNotFound(err) {
		return &provider.LockedError{Holder: "another command"}
	} else if err != nil {
		return err
	}
	holder, ours := details.Config.Labels[holderLabel]
	if !ours {
		return errInTheWay(c.lockName(), "the cluster's lock")
	}
	if !details.State.Running {
		c.clearIfAbandoned(ctx, details.ID)
	}
	return &provider.LockedError{Holder: holder}
}

// clearLock removes what a killed run left of the lock of a cluster that does not exist.
// A lock that has not started may still be held, which only waiting can tell.
func (c *clusterProvider) clearLock(ctx context.Context) {
	_ = wait.PollUntilContextTimeout(ctx, pollInterval, 2*startTimeout, true, func(ctx context.Context) (bool, error) {
		details, err := c.client.ContainerInspect(ctx, c.lockName())
		if err != nil || details.Config.Labels[holderLabel] == "" || details.State.Running {
			return true, err
		}
		c.clearIfAbandoned(ctx, details.ID)
		return false, nil
	})
}

// clearIfAbandoned removes a lock that has been seen unstarted for too long.
func (c *clusterProvider) clearIfAbandoned(ctx context.Context, id string) {
	if c.unstarted.id != id {
		c.unstarted.id, c.unstarted.since = id, time.Now()
	} else if time.Since(c.unstarted.since) > startTimeout {
		// Without force, this fails if it has started after all. A maker that was suspended finds it gone, and stops.
		_ = c.client.ContainerRemove(ctx, id, container.RemoveOptions{RemoveVolumes: true})
	}
}
