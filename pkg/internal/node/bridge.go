package node

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/kindlike/kindlike/pkg/internal/task/transcript"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

// Bridge makes a connection with deadlines out of two streams. It calls end when either side is done.
func Bridge(from io.Reader, to io.Writer, end func()) net.Conn {
	ours, theirs := net.Pipe()
	finish := sync.OnceFunc(func() { _ = theirs.Close(); end() })
	go func() { _, _ = io.Copy(theirs, from); finish() }()
	go func() { _, _ = io.Copy(to, theirs); finish() }()
	return ours
}

// Relay connects through the agent on a node, and so needs nothing but the ability to run a command there.
func Relay(ctx context.Context, n Node, network, address string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	var stderr transcript.Tail
	ended := make(chan error, 1)
	// ctx is only for connecting. Afterwards the relay ends with its input.
	relayCtx, abort := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer abort()
		args := []string{AgentPath, "relay", network, address}
		ended <- n.Run(relayCtx, Command{Args: args, Stdin: theirs, Stdout: theirs, Stderr: &stderr})
		_ = theirs.Close()
	}()
	defer context.AfterFunc(ctx, abort)()
	var greeting [1]byte
	if _, err := io.ReadFull(ours, greeting[:]); err == nil && string(greeting[:]) == protocol.RelayConnected {
		return ours, nil
	}
	_ = ours.Close()
	err := <-ended
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case stderr.String() == "" && err != nil:
		return nil, err
	}
	return nil, fmt.Errorf("%s cannot connect to %s: %s", n.Name(), address, stderr.String())
}
