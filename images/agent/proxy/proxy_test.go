//go:build linux

package proxy

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// dialProxy returns a connection to the server by way of a proxy.
func dialProxy(t *testing.T, server net.Addr) net.Conn {
	network := server.Network()
	dial := func(netip.Addr) (net.Conn, error) { return net.Dial(network, server.String()) }
	listener := must(Listen(network, "127.0.0.1:0", dial))
	t.Cleanup(func() { _ = listener.Close() })
	if packets, ok := listener.(net.PacketConn); ok {
		return must(net.Dial(network, packets.LocalAddr().String()))
	}
	return must(net.Dial(network, listener.(net.Listener).Addr().String()))
}

func TestAClientThatHasStoppedSendingGetsItsAnswer(t *testing.T) {
	server := must(net.Listen("tcp", "127.0.0.1:0"))
	defer server.Close()
	go AcceptEach(server, func(conn net.Conn) { fmt.Fprintf(conn, "got %s", must(io.ReadAll(conn))) })
	client := dialProxy(t, server.Addr()).(*net.TCPConn)
	defer client.Close()
	must(io.WriteString(client, "all"))
	err := client.CloseWrite()
	if answer := must(io.ReadAll(client)); err != nil || string(answer) != "got all" {
		t.Errorf("got %q, %v", answer, err)
	}
}

func TestAUDPReplyReachesItsClient(t *testing.T) {
	server := must(net.ListenPacket("udp", "127.0.0.1:0"))
	defer server.Close()
	client := dialProxy(t, server.LocalAddr())
	defer client.Close()
	must(io.WriteString(client, "ping"))
	buffer := make([]byte, 16)
	size, session, err := server.ReadFrom(buffer)
	must(server.WriteTo(append(buffer[:size], '!'), session))
	size = must(client.Read(buffer))
	if err != nil || string(buffer[:size]) != "ping!" {
		t.Errorf("got %q, %v", buffer[:size], err)
	}
}
