//go:build linux

// Package portcheck is the check-ports subcommand, which sends real packets between hosts before an install.
package portcheck

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/proxy"
)

type checker protocol.PortCheck

func (c checker) payload(path protocol.PortPath) []byte {
	return fmt.Appendf(nil, "%.6s %d", c.Token, path.ID)
}

// Run prints a line when it listens, starts at a line of input, prints the IDs of the paths that
// have failed, and ends with its input. So the client can keep all hosts in step.
func Run(args []string) error {
	var check checker
	if len(args) != 1 {
		return errors.New("usage: check-ports JSON")
	}
	if err := json.Unmarshal([]byte(args[0]), &check); err != nil {
		return err
	}
	return check.run(os.Stdin, os.Stdout)
}

func (c checker) run(stdin io.Reader, stdout io.Writer) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	arrived, err := c.listen(ctx)
	if err != nil {
		return err
	}
	input, output := bufio.NewReader(stdin), json.NewEncoder(stdout)
	if err := output.Encode([]int{}); err != nil {
		return err
	}
	if _, err := input.ReadString('\n'); err != nil {
		return fmt.Errorf("the client has gone: %w", err)
	}
	if err := output.Encode(c.try(ctx, arrived)); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, input)
	return err
}

// listen returns a channel for each UDP path, which is closed when one of its datagrams arrives.
func (c checker) listen(ctx context.Context) (map[int]chan struct{}, error) {
	arrived := map[int]chan struct{}{}
	awaited := map[netip.Addr]map[string]chan struct{}{}
	for _, path := range c.Receives {
		if path.Protocol == "udp" {
			address := path.To.Addr()
			if awaited[address] == nil {
				awaited[address] = map[string]chan struct{}{}
			}
			arrived[path.ID] = make(chan struct{})
			awaited[address][string(c.payload(path))] = arrived[path.ID]
		} else if path.Listen {
			// A port that is taken answers too, and is reported by another check.
			if listener, err := net.Listen("tcp", path.To.String()); err == nil {
				context.AfterFunc(ctx, func() { _ = listener.Close() })
				go proxy.AcceptEach(listener, func(net.Conn) {})
			}
		}
	}
	for address, payloads := range awaited {
		// A raw socket gets what the firewall has let in, also if a tunnel has the port.
		socket, err := net.ListenPacket("ip:17", address.String())
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = socket.Close() })
		go receiveDatagrams(socket, payloads)
	}
	return arrived, nil
}

func receiveDatagrams(socket net.PacketConn, awaited map[string]chan struct{}) {
	const udpHeaderSize = 8
	buffer := make([]byte, 256)
	for len(awaited) > 0 {
		n, _, err := socket.ReadFrom(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		payload := string(buffer[min(udpHeaderSize, n):n])
		if arrived, found := awaited[payload]; found {
			close(arrived)
			delete(awaited, payload)
		}
	}
}

// try returns the paths that fail: TCP ones from this host, and UDP ones to it.
func (c checker) try(ctx context.Context, arrived map[int]chan struct{}) []int {
	var (
		failed = []int{}
		mu     sync.Mutex
		tries  sync.WaitGroup
	)
	fail := func(id int) {
		mu.Lock()
		defer mu.Unlock()
		failed = append(failed, id)
	}
	for _, path := range c.Sends {
		if path.Protocol == "udp" {
			go c.sendDatagrams(ctx, path)
			continue
		}
		tries.Go(func() {
			conn, err := net.DialTimeout("tcp", path.To.String(), c.Timeout)
			if err == nil {
				_ = conn.Close()
			} else if path.Listen || !errors.Is(err, syscall.ECONNREFUSED) {
				fail(path.ID)
			}
		})
	}
	for id, arrival := range arrived {
		tries.Go(func() {
			select {
			case <-arrival:
			case <-time.After(c.Timeout):
				fail(id)
			}
		})
	}
	tries.Wait()
	return failed
}

func (c checker) sendDatagrams(ctx context.Context, path protocol.PortPath) {
	for ctx.Err() == nil {
		// The receiver reports a failure.
		if conn, err := net.Dial("udp", path.To.String()); err == nil {
			_, _ = conn.Write(c.payload(path))
			_ = conn.Close()
		}
		time.Sleep(200 * time.Millisecond)
	}
}
