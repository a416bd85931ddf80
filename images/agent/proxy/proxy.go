//go:build linux

// Package proxy passes TCP connections and UDP packets on to a server.
package proxy

import (
	"errors"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"
)

// udpIdleTimeout is how long a UDP client's session is kept after its last packet.
const udpIdleTimeout = 2 * time.Minute

// Dialer connects on behalf of a client, or says why it will not.
type Dialer func(client netip.Addr) (net.Conn, error)

// Listen passes on what comes to a "tcp" or "udp" address, until it is closed.
func Listen(network, address string, dial Dialer) (io.Closer, error) {
	if network == "udp" {
		packets, err := net.ListenPacket(network, address)
		if err == nil {
			go proxyPackets(packets.(*net.UDPConn), dial)
		}
		return packets, err
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		return nil, err
	}
	go AcceptEach(listener, func(client net.Conn) {
		server, err := dial(client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap())
		if err != nil {
			log.Printf("%s: %v", address, err)
			return
		}
		defer server.Close()
		Splice(client, server)
	})
	return listener, nil
}

// AcceptEach handles connections side by side, and closes them, until the listener is closed.
func AcceptEach(listener net.Listener, handle func(net.Conn)) {
	for {
		client, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Running out of descriptors passes; exiting would cut every connection.
			log.Print(err)
			time.Sleep(time.Second)
			continue
		}
		go func() {
			defer client.Close()
			handle(client)
		}()
	}
}

// Splice copies both ways until the server is done. A client that has only stopped sending still gets its answer.
func Splice(client, server net.Conn) {
	go func() {
		_, err := io.Copy(server, client)
		if tcp, ok := server.(interface{ CloseWrite() error }); ok && err == nil {
			_ = tcp.CloseWrite()
			return
		}
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// proxyPackets gives each client a socket of its own, by which the answers find their way back.
func proxyPackets(listener *net.UDPConn, dial Dialer) {
	var sessions sync.Map
	for buffer := make([]byte, 1<<16); ; {
		size, client, err := listener.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		session, known := sessions.Load(client)
		if !known {
			server, err := dial(client.Addr().Unmap())
			if err != nil {
				log.Printf("%s: %v", listener.LocalAddr(), err)
				continue
			}
			session = server
			sessions.Store(client, server)
			go func() {
				defer server.Close()
				defer sessions.Delete(client)
				returnPackets(server, listener, client)
			}()
		}
		server := session.(net.Conn)
		_ = server.SetReadDeadline(time.Now().Add(udpIdleTimeout))
		// A refusal of an earlier packet may show here, and the next one should then get a new session.
		if _, err := server.Write(buffer[:size]); err != nil {
			_ = server.Close()
		}
	}
}

func returnPackets(server net.Conn, listener *net.UDPConn, client netip.AddrPort) {
	for buffer := make([]byte, 1<<16); ; {
		size, err := server.Read(buffer)
		if err == nil {
			_, err = listener.WriteToUDPAddrPort(buffer[:size], client)
		}
		if err != nil {
			if !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, net.ErrClosed) {
				log.Printf("%s: %v", listener.LocalAddr(), err)
			}
			return
		}
		_ = server.SetReadDeadline(time.Now().Add(udpIdleTimeout))
	}
}
