package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeconfig"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// Tunnel serves the API on a port of loopback, through the control planes' own connections, until ctx ends.
// Meanwhile the kubeconfig at path points there. ready is called with the URL.
func (c *Cluster) Tunnel(ctx context.Context, port int, path string, ready func(url string)) error {
	if c.capabilities.PublishesAPI {
		return fmt.Errorf("cluster %q needs no tunnel: the provider %s publishes its API", c.Name, c.connector.Name())
	}
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return fmt.Errorf("%w; choose another --port", err)
	}
	defer listener.Close()
	access, err := c.adminAccess(ctx)
	if err != nil {
		return err
	}
	entries, err := access.pointedAt(provider.APIServer{Address: listener.Addr().String(), NotInCertificate: true})
	if err != nil {
		return err
	}
	undo, err := kubeconfig.Redirect(ctx, path, entries)
	if err != nil {
		return err
	}
	ready("https://" + listener.Addr().String())
	// Those that are down now may be the ones that are up later.
	down := filter(access.infra.Machines, func(m provider.Machine) bool {
		return m.Role == config.ControlPlane && m.Problem != nil
	})
	t := &tunnel{controlPlanes: slices.Concat(access.controlPlanes, down), port: access.port, report: c.Report}
	err = t.serve(ctx, listener)
	undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.ProbeTimeout())
	defer cancel()
	return errors.Join(err, undo(undoing))
}

type tunnel struct {
	controlPlanes []provider.Machine
	port          int
	report        progress.Reporter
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
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		t.current.Store(int64(index))
		go func() {
			defer server.Close()
			_, _ = io.Copy(server, client)
		}()
		_, _ = io.Copy(client, server)
		return
	}
	if ctx.Err() == nil {
		t.report.Notef("Warning: no control plane takes the connection: %v", failures)
	}
}
