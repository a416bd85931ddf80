package container

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

const (
	// rebootGrace is how long a container that Start has to reboot may take to shut down.
	// Its disk is the host's, so cutting it off loses no write.
	rebootGrace = 10 * time.Second
	// answerLimit bounds the further wait for a short request whose caller has given up.
	answerLimit = 3 * time.Second
)

var signalInterval = 2 * time.Second

// restartPolicy brings a container back after a reboot of the host.
func restartPolicy(role string) container.RestartPolicy {
	if role != controlPlaneRole && role != workerRole {
		// It exits cleanly when the engine stops, which the nodes' policy would take as final.
		return container.RestartPolicy{Name: container.RestartPolicyUnlessStopped}
	}
	// Never in a loop.
	return container.RestartPolicy{Name: container.RestartPolicyOnFailure, MaximumRetryCount: 1}
}

// Start returns when the container has booted, with its own addresses.
func (c *Container) Start(ctx context.Context) error {
	details, err := c.inspectUnpaused(ctx)
	if err != nil {
		return err
	}
	link, err := c.attachment(ctx, details)
	if err != nil {
		return err
	}
	podman := c.engine.IsPodman(ctx)
	misplaced := !link.isConfigured(details, podman)
	if isUp(details) {
		sound, err := c.isSound(ctx, details, link)
		if err != nil {
			return err
		}
		if sound {
			return c.restorePolicy(ctx, details)
		}
		misplaced = misplaced || link.faultIn(details) != ""
	}
	err = c.reboot(ctx, details, link, misplaced)
	if !podman || misplaced || !link.address.IsValid() || ctx.Err() != nil {
		return err
	}
	// Podman shows a container's addresses only while it runs, and a node may not boot with the wrong ones.
	details, inspectErr := c.engine.ContainerInspect(ctx, c.id)
	if inspectErr != nil || (err == nil && link.faultIn(details) == "") {
		return cmp.Or(err, inspectErr)
	}
	if err != nil && c.isNode() {
		// Its last run may be frozen, although Podman calls that stopped. If not, the boot says what is wrong.
		_ = c.thaw(ctx)
	}
	return c.reboot(ctx, details, link, true)
}

// reboot boots a container, after stopping it if it is up.
func (c *Container) reboot(ctx context.Context, details container.InspectResponse, link attachment, reconnect bool) (err error) {
	if isUp(details) {
		if details, err = c.stopForReboot(ctx); err != nil {
			return err
		}
	}
	if reconnect {
		if err := c.reconnect(ctx, details, link); err != nil {
			return err
		}
	}
	return c.boot(ctx, details)
}

// isUp allows for Podman, which has a state of its own for a container that it has asked to stop.
func isUp(details container.InspectResponse) bool {
	return details.State.Running || details.State.Status == "stopping"
}

func (c *Container) inspectUnpaused(ctx context.Context) (container.InspectResponse, error) {
	details, err := c.engine.ContainerInspect(ctx, c.id)
	if err != nil || !details.State.Paused {
		return details, err
	}
	if err := c.engine.ContainerUnpause(ctx, c.id); err != nil {
		return details, fmt.Errorf("unpausing %s: %w", c.name, err)
	}
	return c.engine.ContainerInspect(ctx, c.id)
}

// initState prints "stopping" from the moment that systemd is told to halt. A node that has booted
// may have been reconnected with its own addresses, and then lacks only its routes.
const initState = `case $(cat /proc/1/comm) in
systemd-shutdow*) state=stopping ;;
*) state=$(systemctl is-system-running 2>/dev/null) || true ;;
esac
case $state in running | degraded) ` + node.AgentPath + ` follow-uplink >&2 || true ;; esac
echo "$state"`

// isSound reports whether a container that is up can be left as it is.
func (c *Container) isSound(ctx context.Context, details container.InspectResponse, link attachment) (bool, error) {
	if !details.State.Running || details.State.Restarting || c.fault(ctx, details, link) != "" {
		return false, context.Cause(ctx)
	}
	if !c.isNode() {
		// A stop begins by clearing the policy.
		return !details.HostConfig.RestartPolicy.IsNone(), nil
	}
	// A node that is half dead runs no command. One failure is not enough to reboot it for.
	for range 2 {
		var output strings.Builder
		err := c.Run(ctx, node.Command{Args: []string{"sh", "-c", initState}, Stdout: &output})
		if err == nil {
			return strings.TrimSpace(output.String()) != "stopping", nil
		}
		// The engine gives its own reason as the command's output.
		if err = fmt.Errorf("%w: %s", err, strings.TrimSpace(output.String())); engine.Says(err, "no space left") {
			return false, fmt.Errorf("%s runs no command; free some space on the engine's disk\n  | %w", c.name, err)
		}
	}
	return false, context.Cause(ctx)
}

func (c *Container) stopForReboot(ctx context.Context) (container.InspectResponse, error) {
	limited, cancel := context.WithTimeout(ctx, rebootGrace)
	defer cancel()
	err := c.Stop(limited, false)
	if err != nil && ctx.Err() == nil {
		err = c.Stop(ctx, true)
	}
	if err != nil {
		return container.InspectResponse{}, err
	}
	return c.engine.ContainerInspect(ctx, c.id)
}

func (c *Container) restorePolicy(ctx context.Context, details container.InspectResponse) error {
	if !details.HostConfig.RestartPolicy.IsNone() {
		return nil
	}
	_, err := c.engine.ContainerUpdate(ctx, c.id, container.UpdateConfig{RestartPolicy: restartPolicy(c.Role)})
	return err
}

func (c *Container) boot(ctx context.Context, details container.InspectResponse) error {
	if err := c.restorePolicy(ctx, details); err != nil {
		return err
	}
	followed := newStarting(c)
	defer followed.detach()
	err := followed.start(ctx)
	if engine.Says(err, collisionWords...) {
		return fmt.Errorf("%w\nSomething else took one of its ports, or its address, while it was stopped; stop that, and try again", err)
	}
	if err != nil || c.Role == LoadBalancerRole {
		return engine.ExplainPrivileged(err)
	}
	return followed.AwaitBoot(ctx)
}

// Stop stops the container until it is started again. It sends a signal and waits, because the
// engine's own stop goes on after its client has gone, and kills when its time is up.
func (c *Container) Stop(ctx context.Context, kill bool) error {
	details, err := c.inspectUnpaused(ctx)
	if err != nil {
		return err
	}
	// The engine, at its next start, would take the exit status of a halted systemd for a failure.
	err = seeThrough(ctx, func(ctx context.Context) error {
		never := container.RestartPolicy{Name: container.RestartPolicyDisabled}
		_, err := c.engine.ContainerUpdate(ctx, c.id, container.UpdateConfig{RestartPolicy: never})
		return err
	})
	if err != nil || !isUp(details) {
		return err
	}
	signal := cmp.Or(details.Config.StopSignal, "SIGTERM")
	if kill {
		signal = "SIGKILL"
	}
	err = c.thawingIfStuck(ctx, func() error { return c.signalUntilDown(ctx, signal) })
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// signalUntilDown repeats the signal, because a node drops it until systemd has begun to listen.
func (c *Container) signalUntilDown(ctx context.Context, signal string) error {
	for {
		err := seeThrough(ctx, func(ctx context.Context) error { return c.engine.ContainerKill(ctx, c.id, signal) })
		if err != nil && !engine.Says(err, "is not running", "can only kill running") {
			return err
		}
		limited, cancel := context.WithTimeout(ctx, signalInterval)
		_, err = c.engine.Wait(limited, c.id, container.WaitConditionNotRunning)
		again := err != nil && limited.Err() != nil
		cancel()
		if !again {
			return err
		}
	}
}

// seeThrough waits for a request's answer even if the context ends, so that the request cannot land later.
func seeThrough(ctx context.Context, request func(context.Context) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(answerLimit, cancel) })()
	return request(lasting)
}

// Destroy removes the container and its volume.
func (c *Container) Destroy(ctx context.Context) error {
	if c.isNode() {
		if err := removeTools(ctx, c.engine, toolLabel+"="+c.id); err != nil {
			return err
		}
	}
	return c.remove(ctx)
}

func (c *Container) remove(ctx context.Context) error {
	return c.thawingIfStuck(ctx, func() error {
		if c.isNode() && c.Running() && c.engine.IsPodman(ctx) {
			// Podman would first give it ten seconds to shut down, and forgets even a container that has not exited.
			if err := c.engine.ContainerKill(ctx, c.id, "SIGKILL"); engine.Says(err, notExitedWords...) {
				return err
			}
		}
		return c.engine.Remove(ctx, c.id)
	})
}
