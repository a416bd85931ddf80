package container

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// A one-off container is short-lived and privileged, and works on a node from outside. Like the lock, it ends when
// its holder does. It lacks the cluster's label, so nothing takes it for a node.
const (
	// oneOffLabel has the ID of the node's container, and oneOffClusterLabel the cluster's name.
	oneOffLabel        = "kindlike.tool-for"
	oneOffClusterLabel = "kindlike.tool-for-cluster"
)

// startOneOff starts a one-off container that goes by the node's name, and has the mounts in host.
func (m *machine) startOneOff(ctx context.Context, image string, host container.HostConfig) (node.Node, func(), error) {
	client := engineClient{m.engine}
	d := definition{host: host}
	d.Image = image
	d.Labels = map[string]string{oneOffLabel: m.id, oneOffClusterLabel: m.cluster}
	d.StopSignal = "SIGKILL" // Podman sends this before it removes a container, and waits.
	d.host.Privileged = true
	id, err := client.createHeld(ctx, d)
	if err != nil {
		return nil, nil, engine.ExplainPrivileged(err)
	}
	// If the hold is lost, the container's commands fail.
	letGo, err := client.hold(ctx, id, func(error) {})
	release := sync.OnceFunc(func() {
		client.removeHeld(ctx, id)
		letGo()
	})
	if err != nil {
		release()
		return nil, nil, engine.ExplainPrivileged(err)
	}
	return &machine{engine: m.engine, id: id, name: m.name, cluster: m.cluster}, release, nil
}

// createHeld creates a container that runs only while it is held, and that the engine removes when it ends.
func (e engineClient) createHeld(ctx context.Context, d definition) (id string, err error) {
	d.Entrypoint = []string{"bash", "-c", provider.HoldScript}
	d.OpenStdin, d.StdinOnce = true, true
	d.NetworkDisabled, d.host.NetworkMode = true, network.NetworkNone
	d.host.AutoRemove = true
	d.host.Init = new(false)
	d.host.UsernsMode = "host"
	d.host.LogConfig.Type = "none"
	// The engine would finish a request that was cut off, and leave a container that nobody holds.
	created, err := e.ContainerCreate(context.WithoutCancel(ctx), &d.Config, &d.host, nil, nil, d.name)
	return created.ID, err
}

// hold starts such a container, and keeps it running until letGo is called. letGo is never nil.
func (e engineClient) hold(ctx context.Context, id string, lost func(error)) (letGo func(), err error) {
	streams, err := e.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdin: true, Stdout: true})
	if err != nil {
		return func() {}, err
	}
	if err := e.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
		return streams.Close, err
	}
	stop := provider.Hold(streams.Conn, func() { _, _ = io.Copy(io.Discard, streams.Reader) }, lost)
	return func() {
		stop()
		streams.Close()
	}, nil
}

func (e engineClient) removeHeld(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_ = e.Remove(ctx, id) // A lock that stays clears itself, and a one-off container goes with its node.
}
