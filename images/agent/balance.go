//go:build linux

package main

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
)

const (
	checkInterval  = time.Second
	reloadInterval = 200 * time.Millisecond
	// holdLimit is how long a client waits for a new cluster's first API server. Refusing it
	// instead would send kubelets into their back-off.
	holdLimit = 10 * time.Second
)

// balance spreads TCP connections over the API servers listed in a file, one address to a
// line. It notices changes to the file by itself.
func balance(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: balance LISTEN-ADDRESS BACKENDS-FILE")
	}
	if err := addFixedAddress(); err != nil {
		return err
	}
	if hosts := strings.Fields(os.Getenv("KINDLIKE_HOST")); len(hosts) > 0 {
		if err := serveHostName(hosts); err != nil {
			return err
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()

	upMarker := args[1] + ".served"
	backends := &pool{}
	backends.established.Store(exists(upMarker))
	reload := func() {
		// The engine writes the file in place, so it can be met empty or unfinished.
		if list, _ := os.ReadFile(args[1]); strings.HasSuffix(string(list), "\n") {
			backends.setAddresses(strings.Fields(string(list)))
		}
	}
	reload()
	go func() {
		for range time.Tick(reloadInterval) {
			reload()
		}
	}()
	go func() {
		for range time.Tick(checkInterval) {
			if backends.checkAll(); backends.has(ready) && !backends.established.Swap(true) {
				if err := os.WriteFile(upMarker, nil, 0o644); err != nil {
					log.Print(err)
				}
			}
		}
	}()
	for ctx.Err() == nil {
		if err := serveWhileUseful(ctx, args[0], backends); err != nil {
			return err
		}
	}
	return nil
}

// serveWhileUseful listens only while clients have a chance. A kubelet that restarts asks the API
// before it starts the API server's pod, and gives up at once only if its connection is refused.
func serveWhileUseful(ctx context.Context, address string, backends *pool) error {
	for backends.established.Load() && !backends.has(unready) && !backends.allAccept() {
		if time.Sleep(reloadInterval / 2); ctx.Err() != nil {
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
		for time.Sleep(checkInterval); !backends.established.Load() || backends.has(silent) || backends.allAccept(); {
			time.Sleep(reloadInterval)
		}
		stop()
	}()
	serve(ctx, listener, backends)
	return nil
}

func serve(ctx context.Context, listener net.Listener, backends *pool) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	acceptEach(listener, func(client net.Conn) { forward(client, backends) })
}

func forward(client net.Conn, backends *pool) {
	server, alive := backends.dial(holdLimit)
	if server == nil {
		return
	}
	defer server.Close()
	// A machine that lost its power closes nothing, and its clients would wait for minutes.
	defer context.AfterFunc(alive, func() { _ = server.Close() })()
	splice(client, server)
}
