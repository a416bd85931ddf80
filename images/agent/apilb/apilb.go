//go:build linux

// Package apilb is the API load balancer. It also answers the nodes' DNS queries for the engine's host.
package apilb

import (
	"context"
	"errors"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/proxy"
	"github.com/kindlike/kindlike/images/agent/system"
	"github.com/kindlike/kindlike/images/agent/uplink"
)

const (
	checkInterval  = time.Second
	reloadInterval = 200 * time.Millisecond
	// firstBackendTimeout is how long a client waits for a new cluster's first API server. Refusing it
	// instead would send kubelets into their back-off.
	firstBackendTimeout = 10 * time.Second
)

// Run spreads TCP connections over the API servers listed in a file, one address to a
// line. It notices changes to the file by itself.
func Run(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: balance LISTEN-ADDRESS BACKENDS-FILE")
	}
	if err := uplink.AddFixedAddress(); err != nil {
		return err
	}
	if hosts := strings.Fields(os.Getenv(protocol.HostVariable)); len(hosts) > 0 {
		if err := serveHostName(hosts); err != nil {
			return err
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()

	address, backendsFile := args[0], args[1]
	servedMarker := backendsFile + protocol.ServedSuffix
	backends := &pool{}
	backends.established.Store(system.Exists(servedMarker))
	reload(backends, backendsFile)
	go func() {
		for range time.Tick(reloadInterval) {
			reload(backends, backendsFile)
		}
	}()
	go checkHealth(backends, servedMarker)
	for ctx.Err() == nil {
		if err := serveWhileAvailable(ctx, address, backends); err != nil {
			return err
		}
	}
	return nil
}

func reload(backends *pool, file string) {
	// The engine writes the file in place, so it can be met empty or unfinished.
	if list, _ := os.ReadFile(file); strings.HasSuffix(string(list), "\n") {
		backends.setAddresses(strings.Fields(string(list)))
	}
}

// checkHealth runs for ever. It writes the marker once a backend has been ready, so that a restart remembers that.
func checkHealth(backends *pool, servedMarker string) {
	for range time.Tick(checkInterval) {
		backends.checkAll()
		if backends.established.Load() || !backends.has(ready) {
			continue
		}
		backends.established.Store(true)
		if err := os.WriteFile(servedMarker, nil, 0o644); err != nil {
			log.Print(err)
		}
	}
}

// serveWhileAvailable listens only while clients have a chance. A kubelet that restarts asks the API
// before it starts the API server's pod, and gives up at once only if its connection is refused.
func serveWhileAvailable(ctx context.Context, address string, backends *pool) error {
	for backends.established.Load() && !backends.has(unready) && !backends.allAccept() {
		time.Sleep(reloadInterval / 2)
		if ctx.Err() != nil {
			return nil
		}
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		time.Sleep(checkInterval)
		for !backends.established.Load() || backends.has(silent) || backends.allAccept() {
			time.Sleep(reloadInterval)
		}
		stop()
	}()
	serve(ctx, listener, backends)
	return nil
}

func serve(ctx context.Context, listener net.Listener, backends *pool) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	proxy.AcceptEach(listener, func(client net.Conn) { forward(client, backends) })
}

func forward(client net.Conn, backends *pool) {
	server, alive := backends.dial(firstBackendTimeout)
	if server == nil {
		return
	}
	defer server.Close()
	// A machine that lost its power closes nothing, and its clients would wait for minutes.
	defer context.AfterFunc(alive, func() { _ = server.Close() })()
	proxy.Splice(client, server)
}
