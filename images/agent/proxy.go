//go:build linux

package main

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

// udpIdle is how long a UDP client's way back is kept after its last packet.
const udpIdle = 2 * time.Minute

// dialer connects on behalf of a client, or says why it will not.
type dialer func(client netip.Addr) (net.Conn, error)

// proxy passes on what comes to a "tcp" or "udp" address, until it is closed.
func proxy(network, address string, dial dialer) (io.Closer, error) {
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
	go acceptEach(listener, func(client net.Conn) {
		server, err := dial(client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap())
		if err != nil {
			log.Printf("%s: %v", address, err)
			return
		}
		defer server.Close()
		splice(client, server)
	})
	return listener, nil
}

// acceptEach handles connections side by side, and closes them, until the listener is closed.
func acceptEach(listener net.Listener, handle func(net.Conn)) {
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

// splice copies both ways until the server is done. A client that has only stopped sending still gets its answer.
func splice(client, server net.Conn) {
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
func proxyPackets(front *net.UDPConn, dial dialer) {
	var sessions sync.Map
	for buffer := make([]byte, 1<<16); ; {
		size, client, err := front.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		session, known := sessions.Load(client)
		if !known {
			server, err := dial(client.Addr().Unmap())
			if err != nil {
				log.Printf("%s: %v", front.LocalAddr(), err)
				continue
			}
			session = server
			sessions.Store(client, server)
			go func() {
				defer server.Close()
				defer sessions.Delete(client)
				returnPackets(server, front, client)
			}()
		}
		server := session.(net.Conn)
		_ = server.SetReadDeadline(time.Now().Add(udpIdle))
		// A refusal of an earlier packet may show here, and the next one should then get a new way.
		if _, err := server.Write(buffer[:size]); err != nil {
			_ = server.Close()
		}
	}
}

func returnPackets(server net.Conn, front *net.UDPConn, client netip.AddrPort) {
	for buffer := make([]byte, 1<<16); ; {
		size, err := server.Read(buffer)
		if err == nil {
			_, err = front.WriteToUDPAddrPort(buffer[:size], client)
		}
		if err != nil {
			if !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, net.ErrClosed) {
				log.Printf("%s: %v", front.LocalAddr(), err)
			}
			return
		}
		_ = server.SetReadDeadline(time.Now().Add(udpIdle))
	}
}
