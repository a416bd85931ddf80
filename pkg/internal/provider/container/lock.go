package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// The lock is a container, because names are unique on an engine, whichever machines its clients
// are on. It runs for as long as its holder keeps writing to it, and the engine removes it when it ends.
const (
	holderLabel = "kindlike.lock-holder"
	// startDelay spares a quick command the starting and stopping of its lock, which it holds by the name alone.
	startDelay = time.Second
	// startAllowance is how long a lock may stay unstarted before its maker is taken for dead.
	startAllowance = 5 * time.Second
)

func (c *Cluster) lockName() string { return c.Cluster + "-kindlike-lock" }

// TryLock takes the cluster's lock.
func (c *Cluster) TryLock(ctx context.Context, holder string, lost func(error)) (release func(), err error) {
	image, err := c.lockImage(ctx)
	if err != nil {
		return nil, err
	}
	on := c.Provider.Engine
	// The engine would finish a request that was cut off, and leave a lock that nobody holds.
	lasting := context.WithoutCancel(ctx)
	created, err := on.ContainerCreate(lasting, &container.Config{
		Image: image, Entrypoint: []string{"bash", "-c", provider.HoldScript}, Labels: map[string]string{holderLabel: holder},
		OpenStdin: true, StdinOnce: true, NetworkDisabled: true,
	}, &container.HostConfig{
		AutoRemove: true, NetworkMode: network.NetworkNone, Init: new(false), UsernsMode: "host", LogConfig: container.LogConfig{Type: "none"},
	}, nil, nil, c.lockName())
	if engine.IsNameConflict(err) {
		return nil, c.explainLock(ctx)
	} else if err != nil {
		return nil, fmt.Errorf("locking the cluster: %w", err)
	}
	released, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		select {
		case <-released:
		case <-time.After(startDelay):
			if err := holdLock(lasting, on, created.ID, released, lost); err != nil {
				lost(fmt.Errorf("the cluster's lock could not be kept; run the command again: %w", err))
			}
		}
	}()
	return sync.OnceFunc(func() {
		close(released)
		<-ended
		ctx, cancel := context.WithTimeout(lasting, time.Minute)
		defer cancel()
		_ = c.Provider.ResetCPUWeights(ctx, c.Cluster) // A create that was killed has left them raised.
		_ = on.Remove(ctx, created.ID)                 // A lock that stays clears itself.
	}), nil
}

// holdLock starts a lock, and keeps it running until it is released.
func holdLock(ctx context.Context, on *engine.Engine, id string, released <-chan struct{}, lost func(error)) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	streams, err := on.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdin: true, Stdout: true})
	if err != nil {
		return err
	}
	defer streams.Close()
	if err := on.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
		return err
	}
	defer provider.Hold(streams.Conn, func() { _, _ = io.Copy(io.Discard, streams.Reader) }, lost)()
	<-released
	return nil
}

// lockImage is one that the engine is sure to have.
func (c *Cluster) lockImage(ctx context.Context) (string, error) {
	for _, image := range c.images {
		return image.Name, nil
	}
	containers, err := c.Provider.List(ctx, c.Cluster)
	if err != nil {
		return "", err
	}
	if len(containers) == 0 {
		return "", fmt.Errorf("cluster %q has just been deleted", c.Cluster)
	}
	return containers[0].image, nil
}

// explainLock says who has the lock, and clears one whose maker died before starting it.
func (c *Cluster) explainLock(ctx context.Context) error {
	details, err := c.Provider.Engine.ContainerInspect(ctx, c.lockName())
	if cerrdefs.IsNotFound(err) {
		return &provider.LockedError{Holder: "another command"}
	} else if err != nil {
		return err
	}
	holder, ours := details.Config.Labels[holderLabel]
	if !ours {
		return errors.New("a container named " + c.lockName() + " is in the way of the cluster's lock; remove or rename it")
	}
	if !details.State.Running {
		c.clearIfAbandoned(ctx, details.ID)
	}
	return &provider.LockedError{Holder: holder}
}

// ClearLock removes what a killed run left of the lock of a cluster that does not exist.
// A lock that has not started may still be held, which only waiting can tell.
func (c *Cluster) ClearLock(ctx context.Context) {
	for began := time.Now(); time.Since(began) < 2*startAllowance; time.Sleep(100 * time.Millisecond) {
		details, err := c.Provider.Engine.ContainerInspect(ctx, c.lockName())
		if err != nil || details.Config.Labels[holderLabel] == "" || details.State.Running {
			return
		}
		c.clearIfAbandoned(ctx, details.ID)
	}
}

// clearIfAbandoned removes a lock that has been seen unstarted for too long.
func (c *Cluster) clearIfAbandoned(ctx context.Context, id string) {
	if c.unstarted.id != id {
		c.unstarted.id, c.unstarted.since = id, time.Now()
	} else if time.Since(c.unstarted.since) > startAllowance {
		// Without force, this fails if it has started after all. A maker that was suspended finds it gone, and stops.
		_ = c.Provider.Engine.ContainerRemove(ctx, id, container.RemoveOptions{RemoveVolumes: true})
	}
}
