package docker

import (
	"context"
	"fmt"

	"github.com/docker/docker/api/types/container"

	"github.com/kindlike/kindlike/pkg/internal/engine"
)

// stopSeconds is how long a node has to shut down. Its disk is the host's, so cutting it off loses no write.
const stopSeconds = 10

// restartPolicy brings a container back after a reboot of the host.
func restartPolicy(role string) container.RestartPolicy {
	if role != controlPlaneRole && role != workerRole {
		// It exits cleanly when the engine stops, which the nodes' policy would take as final.
		return container.RestartPolicy{Name: container.RestartPolicyUnlessStopped}
	}
	// Never in a loop.
	return container.RestartPolicy{Name: container.RestartPolicyOnFailure, MaximumRetryCount: 1}
}

// Start returns when the container has booted.
func (c *Container) Start(ctx context.Context) error {
	details, err := c.engine.ContainerInspect(ctx, c.id)
	if err != nil {
		return err
	}
	if details.HostConfig.RestartPolicy.IsNone() {
		if _, err := c.engine.ContainerUpdate(ctx, c.id, container.UpdateConfig{RestartPolicy: restartPolicy(c.Role)}); err != nil {
			return err
		}
	}
	switch {
	case details.State.Paused:
		return c.engine.ContainerUnpause(ctx, c.id)
	case details.State.Running:
		return nil
	}
	followed := newStarting(c)
	defer followed.detach()
	err = followed.start(ctx)
	if engine.Says(err, collisionWords...) {
		return fmt.Errorf("%w\nSomething else took one of its ports, or its address, while it was stopped; stop that, and try again", err)
	}
	if err != nil || c.Role == FrontRole {
		return engine.ExplainPrivileged(err)
	}
	return followed.AwaitBoot(ctx)
}

// Stop stops the container until it is started again.
func (c *Container) Stop(ctx context.Context, kill bool) error {
	// The engine, at its next start, would take the exit status of a halted systemd for a failure.
	if _, err := c.engine.ContainerUpdate(ctx, c.id, container.UpdateConfig{RestartPolicy: container.RestartPolicy{Name: container.RestartPolicyDisabled}}); err != nil {
		return err
	}
	options := container.StopOptions{Timeout: new(stopSeconds)}
	if kill {
		options.Signal = "SIGKILL"
	}
	return c.engine.ContainerStop(ctx, c.id, options)
}

// Destroy removes the container and its volume.
func (c *Container) Destroy(ctx context.Context) error { return c.engine.Remove(ctx, c.id) }
