//go:build linux

// Package relay is the relay subcommand.
package relay

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

const dialTimeout = 5 * time.Second

// Run joins its standard streams to a socket, so that a client which can only run
// commands on the node can reach what listens there.
func Run(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: relay tcp|unix ADDRESS")
	}
	conn, err := Dial(args[0], args[1])
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := os.Stdout.WriteString(protocol.RelayConnected); err != nil {
		return err
	}
	ended := make(chan error, 2)
	pipe := func(to io.Writer, from io.Reader) {
		_, err := io.Copy(to, from)
		ended <- err
	}
	go pipe(conn, os.Stdin)
	go pipe(os.Stdout, conn)
	return <-ended
}

// Dial waits for a listener that is starting. Trying here costs far less than
// a new command from the client for each try.
func Dial(network, address string) (net.Conn, error) {
	for deadline := time.Now().Add(dialTimeout); ; time.Sleep(20 * time.Millisecond) {
		conn, err := net.DialTimeout(network, address, dialTimeout)
		notYet := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) ||
			errors.Is(err, syscall.EHOSTUNREACH)
		if !notYet || time.Now().After(deadline) {
			return conn, err
		}
	}
}
