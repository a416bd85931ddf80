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
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

const (
	// rebootGrace is how long a container that Start has to reboot may take to shut down.
	// Its disk is the host's, so cutting it off loses no write.
	rebootGrace = 10 * time.Second
	// answerTimeout bounds the further wait for a short request whose caller has given up.
	answerTimeout = 3 * time.Second
)

var signalInterval = 2 * time.Second

// restartPolicy brings a container back after a reboot of the host.
func restartPolicy(role string) container.RestartPolicy {
	if !isNodeRole(role) {
		// It exits cleanly when the engine stops, which the nodes' policy would take as final.
		return container.RestartPolicy{Name: container.RestartPolicyUnlessStopped}
	}
	// Never in a loop.
	return container.RestartPolicy{Name: container.RestartPolicyOnFailure, MaximumRetryCount: 1}
}

// Start returns when the container has booted, with its own addresses.
func (m *machine) Start(ctx context.Context) error {
	details, err := m.inspectUnpaused(ctx)
	if err != nil {
		return err
	}
	link, err := m.attachment(ctx, details)
	if err != nil {
		return err
	}
	podman := m.engine.IsPodman(ctx)
	misplaced := !link.isConfigured(details, podman)
	if isUp(details) {
		healthy, err := m.isHealthy(ctx, details, link)
		if err != nil {
			return err
		}
		if healthy {
			return m.restorePolicy(ctx, details)
		}
		misplaced = misplaced || link.faultIn(details) != ""
	}
	err = m.reboot(ctx, details, link, misplaced)
	if !podman || misplaced || !link.address.IsValid() || ctx.Err() != nil {
		return err
	}
	// Podman shows a container's addresses only while it runs, and a node may not boot with the wrong ones.
	details, inspectErr := m.inspect(ctx)
	if inspectErr != nil || (err == nil && link.faultIn(details) == "") {
		return cmp.Or(err, inspectErr)
	}
	if err != nil && m.isNode() {
		// Its last run may be frozen, although Podman calls that stopped. If not, the boot says what is wrong.
		_ = m.thaw(ctx)
	}
	return m.reboot(ctx, details, link, true)
}

// reboot boots a container, after stopping it if it is up.
func (m *machine) reboot(ctx context.Context, details inspection, link attachment, reconnect bool) (err error) {
	if isUp(details) {
		details, err = m.stopForReboot(ctx)
		if err != nil {
			return err
		}
	}
	if reconnect {
		if err := m.reconnect(ctx, details, link); err != nil {
			return err
		}
	}
	return m.boot(ctx, details)
}

// isUp allows for Podman, which has a state of its own for a container that it has asked to stop.
func isUp(details inspection) bool {
	return details.State.Running || details.State.Status == "stopping"
}

func (m *machine) inspectUnpaused(ctx context.Context) (inspection, error) {
	details, err := m.inspect(ctx)
	if err != nil || !details.State.Paused {
		return details, err
	}
	if err := m.engine.ContainerUnpause(ctx, m.id); err != nil {
		return details, fmt.Errorf("unpausing %s: %w", m.name, err)
	}
	return m.inspect(ctx)
}

// initState prints "stopping" from the moment that systemd is told to halt. A node that has booted
// may have been reconnected with its own addresses, and then lacks only its routes.
const initState = `case $(cat /proc/1/comm) in
systemd-shutdow*) state=stopping ;;
*) state=$(systemctl is-system-running 2>/dev/null) || true ;;
esac
case $state in running | degraded) ` + node.AgentPath + ` follow-uplink >&2 || true ;; esac
echo "$state"`

// isHealthy reports whether a container that is up can be left as it is.
func (m *machine) isHealthy(ctx context.Context, details inspection, link attachment) (bool, error) {
	if !details.State.Running || details.State.Restarting || m.fault(ctx, details, link) != "" {
		return false, context.Cause(ctx)
	}
	if !m.isNode() {
		// A stop begins by clearing the policy.
		return !details.HostConfig.RestartPolicy.IsNone(), nil
	}
	// A node that is half dead runs no command. One failure is not enough to reboot it for.
	for range 2 {
		var output strings.Builder
		err := m.Run(ctx, node.Command{Args: []string{"sh", "-c", initState}, Stdout: &output})
		if err == nil {
			return strings.TrimSpace(output.String()) != "stopping", nil
		}
		// The engine gives its own reason as the command's output.
		err = fmt.Errorf("%w: %s", err, strings.TrimSpace(output.String()))
		if engine.Says(err, "no space left") {
			return false, fmt.Errorf("%s runs no command; free some space on the engine's disk\n  | %w", m.name, err)
		}
	}
	return false, context.Cause(ctx)
}

func (m *machine) stopForReboot(ctx context.Context) (inspection, error) {
	limited, cancel := context.WithTimeout(ctx, rebootGrace)
	defer cancel()
	err := m.Stop(limited, false)
	if err != nil && ctx.Err() == nil {
		err = m.Stop(ctx, true)
	}
	if err != nil {
		return inspection{}, err
	}
	return m.inspect(ctx)
}

func (m *machine) restorePolicy(ctx context.Context, details inspection) error {
	if !details.HostConfig.RestartPolicy.IsNone() {
		return nil
	}
	return m.update(ctx, container.UpdateConfig{RestartPolicy: restartPolicy(m.role)})
}

func (m *machine) update(ctx context.Context, change container.UpdateConfig) error {
	_, err := m.engine.ContainerUpdate(ctx, m.id, change)
	return err
}

func (m *machine) boot(ctx context.Context, details inspection) error {
	if err := m.restorePolicy(ctx, details); err != nil {
		return err
	}
	followed := newStarting(m)
	defer followed.detach()
	err := followed.start(ctx)
	if engine.Says(err, collisionWords...) {
		return fmt.Errorf("%w\nSomething else took one of its ports, or its address, "+
			"while it was stopped; stop that, and try again", err)
	}
	if err != nil {
		return engine.ExplainPrivileged(err)
	}
	return followed.awaitBoot(ctx)
}

// Stop stops the container until it is started again. It sends a signal and waits, because the
// engine's own stop goes on after its client has gone, and kills when its time is up.
func (m *machine) Stop(ctx context.Context, kill bool) error {
	details, err := m.inspectUnpaused(ctx)
	if err != nil {
		return err
	}
	// The engine, at its next start, would take the exit status of a halted systemd for a failure.
	never := container.UpdateConfig{RestartPolicy: container.RestartPolicy{Name: container.RestartPolicyDisabled}}
	err = uninterrupted(ctx, func(ctx context.Context) error { return m.update(ctx, never) })
	if err != nil || !isUp(details) {
		return err
	}
	signal := cmp.Or(details.Config.StopSignal, "SIGTERM")
	if kill {
		signal = "SIGKILL"
	}
	err = m.thawingIfStuck(ctx, func() error { return m.signalUntilDown(ctx, signal) })
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// signalUntilDown repeats the signal, because a node drops it until systemd has begun to listen.
func (m *machine) signalUntilDown(ctx context.Context, signal string) error {
	for {
		err := uninterrupted(ctx, func(ctx context.Context) error { return m.engine.ContainerKill(ctx, m.id, signal) })
		if err != nil && !engine.Says(err, "is not running", "can only kill running") {
			return err
		}
		limited, cancel := context.WithTimeout(ctx, signalInterval)
		_, err = m.engine.Wait(limited, m.id, container.WaitConditionNotRunning)
		again := err != nil && limited.Err() != nil
		cancel()
		if !again {
			return err
		}
	}
}

// uninterrupted waits for a request's answer even if the context ends, so that the request cannot land later.
func uninterrupted(ctx context.Context, request func(context.Context) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(answerTimeout, cancel) })()
	return request(lasting)
}

// Destroy removes the container and its volume.
func (m *machine) Destroy(ctx context.Context) error {
	if m.isNode() {
		if _, err := (engineClient{m.engine}).removeLabelled(ctx, oneOffLabel+"="+m.id); err != nil {
			return err
		}
	}
	return m.remove(ctx)
}

func destroyAll(ctx context.Context, all []*machine) error {
	return parallel.Each(all, func(each *machine) error { return each.Destroy(ctx) })
}

func (m *machine) remove(ctx context.Context) error {
	return m.thawingIfStuck(ctx, func() error {
		if m.isNode() && m.running() && m.engine.IsPodman(ctx) {
			// Podman would first give it ten seconds to shut down, and forgets even a container that has not exited.
			if err := m.engine.ContainerKill(ctx, m.id, "SIGKILL"); engine.Says(err, notExitedWords...) {
				return err
			}
		}
		return m.engine.Remove(ctx, m.id)
	})
}
