package container

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"

	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// A tool is a short-lived privileged container that works on a node from outside. Like the lock, it ends when its
// holder does. It lacks the cluster's label, so nothing takes it for a node.
const (
	// toolLabel has the ID of the node's container, and toolClusterLabel the cluster's name.
	toolLabel        = "kindlike.tool-for"
	toolClusterLabel = "kindlike.tool-for-cluster"
)

// startTool starts one with the node's name, and the mounts in host.
func (c *Container) startTool(
	ctx context.Context, image string, host container.HostConfig,
) (tool *Container, release func(), err error) {
	host.Privileged, host.AutoRemove, host.NetworkMode = true, true, network.NetworkNone
	host.Init, host.UsernsMode, host.LogConfig = new(false), "host", container.LogConfig{Type: "none"}
	// The engine would finish a request that was cut off, and leave a container that nobody holds.
	lasting := context.WithoutCancel(ctx)
	created, err := c.engine.ContainerCreate(lasting, &container.Config{
		Image: image, Entrypoint: []string{"bash", "-c", provider.HoldScript},
		Labels:    map[string]string{toolLabel: c.id, toolClusterLabel: c.Cluster},
		OpenStdin: true, StdinOnce: true, NetworkDisabled: true,
		// Podman sends this before it removes a container, and waits.
		StopSignal: "SIGKILL",
	}, &host, nil, nil, "")
	if err != nil {
		return nil, nil, engine.ExplainPrivileged(err)
	}
	remove := func() {
		ctx, cancel := context.WithTimeout(lasting, time.Minute)
		defer cancel()
		_ = c.engine.Remove(ctx, created.ID) // One that stays goes with its node.
	}
	streams, err := c.engine.ContainerAttach(ctx, created.ID, container.AttachOptions{Stream: true, Stdin: true, Stdout: true})
	if err != nil {
		remove()
		return nil, nil, err
	}
	// If the hold is lost, the tool's commands fail.
	stop := provider.Hold(streams.Conn, func() { _, _ = io.Copy(io.Discard, streams.Reader) }, func(error) {})
	release = sync.OnceFunc(func() {
		stop()
		remove()
		streams.Close()
	})
	if err := c.engine.ContainerStart(ctx, created.ID, container.StartOptions{}); err != nil {
		release()
		return nil, nil, engine.ExplainPrivileged(err)
	}
	return &Container{engine: c.engine, id: created.ID, name: c.name, Cluster: c.Cluster}, release, nil
}

func listByLabel(ctx context.Context, on *engine.Engine, label string) ([]container.Summary, error) {
	found, err := on.ContainerList(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("label", label))})
	if err != nil {
		return nil, fmt.Errorf("listing containers: %w", err)
	}
	return found, nil
}

func removeTools(ctx context.Context, on *engine.Engine, label string) error {
	tools, err := listByLabel(ctx, on, label)
	if err != nil {
		return err
	}
	return forEach(tools, func(tool container.Summary) error { return on.Remove(ctx, tool.ID) })
}
