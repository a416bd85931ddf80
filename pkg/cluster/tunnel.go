package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeconfig"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
)

// TunnelOptions say where to serve the API. Every field may be empty.
type TunnelOptions struct {
	// Port is on 127.0.0.1. The default is a free one.
	Port int
	// Kubeconfig is the file to point at the tunnel. The default follows kubectl's rules.
	Kubeconfig string
	// Ready, if set, is called with the tunnel's URL once it serves.
	Ready func(url string)
}

// Tunnel serves the API of a cluster on hosts on loopback, over SSH, and points the kubeconfig there.
// When a control plane fails, new connections go to the next. When ctx ends, it puts the kubeconfig back
// if that still points at the tunnel, and returns nil.
func (m *Manager) Tunnel(ctx context.Context, name string, options TunnelOptions) error {
	path, err := kubeconfig.Target(options.Kubeconfig)
	if err != nil {
		return err
	}
	return m.operate(ctx, "tunnel", name, 0, func(j job) error {
		if j.hosts == nil {
			return fmt.Errorf("there is no cluster %q on hosts; one in containers needs no tunnel", j.Cluster)
		}
		listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(options.Port)))
		if err != nil {
			return fmt.Errorf("%w; choose another --port", err)
		}
		defer listener.Close()
		admin, seen, working, err := hostedAdmin(ctx, j)
		if err != nil {
			return err
		}
		entries, err := kubeconfigVia(admin, j.Cluster, listener.Addr().String())
		if err != nil {
			return err
		}
		undo, err := kubeconfig.Redirect(ctx, path, entries)
		if err != nil {
			return err
		}
		if options.Ready != nil {
			options.Ready("https://" + listener.Addr().String())
		}
		// Those that are down now may be the ones that are up later.
		t := &tunnel{controlPlanes: append(working, seen.Select(func(n *observe.Node) bool { return n.ControlPlane() && n.Problem != nil })...), port: j.APIPort(), note: m.reporter().Notef}
		err = t.serve(ctx, listener)
		undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), j.Brief())
		defer cancel()
		return errors.Join(err, undo(undoing))
	})
}

type tunnel struct {
	controlPlanes []*observe.Node
	port          int
	note          func(format string, args ...any)
	// current is the index of the one that worked last.
	current atomic.Int64
}

func (t *tunnel) serve(ctx context.Context, listener net.Listener) error {
	var connections sync.WaitGroup
	defer connections.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		client, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		connections.Go(func() { t.forward(ctx, client) })
	}
}

func (t *tunnel) forward(ctx context.Context, client net.Conn) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	var failures error
	for first, i := int(t.current.Load()), 0; i < len(t.controlPlanes) && ctx.Err() == nil; i++ {
		index := (first + i) % len(t.controlPlanes)
		server, err := t.controlPlanes[index].Dial(ctx, "tcp", net.JoinHostPort("localhost", strconv.Itoa(t.port)))
		if failures = errors.Join(failures, err); err != nil {
			continue
		}
		t.current.Store(int64(index))
		go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
		_, _ = io.Copy(client, server)
		return
	}
	if ctx.Err() == nil {
		t.note("Warning: no control plane takes the connection: %v", failures)
	}
}
