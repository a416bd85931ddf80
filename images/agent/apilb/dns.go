//go:build linux

package apilb

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/proxy"
	"github.com/kindlike/kindlike/images/agent/system"
)

// hostName is host.kindlike.internal as DNS carries it.
const hostName = "\x04host\x08kindlike\x08internal\x00"

// imageCacheName gets here only while the cache is down. Pulls must not wait for an outside server to say so.
const imageCacheName = string(rune(len(protocol.ImageCacheName))) + protocol.ImageCacheName + "\x00"

const (
	dnsHeaderSize, dnsMaxSize = 12, 65535
	typeA, typeAAAA           = 1, 28
	serverFailure, noSuchName = 2, 3
	dnsTimeout                = 5 * time.Second
)

// nameServer is where the engine's resolver sends the nodes' queries that are not about containers.
// It knows two names, and passes the rest on. That needs no change to any distribution's CoreDNS.
type nameServer struct {
	// hosts are the addresses of the engine's host, or names that the engine has for it.
	hosts     []string
	upstreams []string
}

func serveHostName(hosts []string) error {
	server := nameServer{hosts: hosts}
	for line := range strings.Lines(system.ReadOrEmpty("/etc/resolv.conf")) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "nameserver" {
			server.upstreams = append(server.upstreams, net.JoinHostPort(fields[1], "53"))
		}
	}
	// A reply must come from the address that was asked, so each has a socket of its own.
	own, err := net.InterfaceAddrs()
	for _, address := range own {
		if prefix, _ := netip.ParsePrefix(address.String()); prefix.Addr().Is4() && !prefix.Addr().IsLoopback() {
			err = errors.Join(err, server.listen(netip.AddrPortFrom(prefix.Addr(), 53).String()))
		}
	}
	return err
}

func (s nameServer) listen(address string) error {
	packets, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	streams, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	go proxy.AcceptEach(streams, func(client net.Conn) {
		for client.SetDeadline(time.Now().Add(2*dnsTimeout)) == nil {
			query, err := readDNS(client)
			if err != nil || writeDNS(client, s.answer("tcp", query)) != nil {
				return
			}
		}
	})
	go func() {
		for buffer := make([]byte, dnsMaxSize); ; {
			size, client, err := packets.ReadFrom(buffer)
			if err != nil {
				log.Print(err)
				return
			}
			if query := slices.Clone(buffer[:size]); size >= dnsHeaderSize {
				go func() { _, _ = packets.WriteTo(s.answer("udp", query), client) }() // The client asks again.
			}
		}
	}()
	return nil
}

func (s nameServer) answer(network string, query []byte) []byte {
	question := questionOf(query)
	name := string(question[:max(len(question)-4, 0)])
	if strings.EqualFold(name, imageCacheName) {
		return reply(query, noSuchName, nil)
	}
	if strings.EqualFold(name, hostName) {
		addresses, err := s.hostAddresses()
		if err != nil {
			return reply(query, serverFailure, nil)
		}
		wanted := binary.BigEndian.Uint16(question[len(hostName):])
		return reply(query, 0, slices.DeleteFunc(addresses, func(a netip.Addr) bool { return recordType(a) != wanted }))
	}
	for _, upstream := range s.upstreams {
		if answer, err := exchange(network, upstream, query); err == nil {
			return answer
		}
	}
	return reply(query, serverFailure, nil)
}

func (s nameServer) hostAddresses() (addresses []netip.Addr, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), dnsTimeout)
	defer cancel()
	for _, host := range s.hosts {
		found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			return nil, err
		}
		for _, address := range found {
			addresses = append(addresses, address.Unmap())
		}
	}
	return addresses, nil
}

func recordType(address netip.Addr) uint16 {
	if address.Is4() {
		return typeA
	}
	return typeAAAA
}

// questionOf returns a query's name, type and class, or nil if it has not exactly one question.
func questionOf(query []byte) []byte {
	end := dnsHeaderSize
	for end < len(query) && query[end] != 0 {
		end += 1 + int(query[end])
	}
	end += 5 // The root label, the type and the class.
	if end > len(query) || binary.BigEndian.Uint16(query[4:]) != 1 {
		return nil
	}
	return query[dnsHeaderSize:end]
}

func reply(query []byte, code byte, addresses []netip.Addr) []byte {
	const response, recursionDesired, recursionAvailable, seconds = 0x80, 0x01, 0x80, 30
	question := questionOf(query)
	message := []byte{
		query[0], query[1], response | query[2]&recursionDesired, recursionAvailable | code,
		0, byte(min(len(question), 1)), 0, byte(len(addresses)), 0, 0, 0, 0, // The four sections' counts.
	}
	message = append(message, question...)
	for _, address := range addresses {
		// The name is a pointer to the question's.
		message = append(message, 0xc0, dnsHeaderSize, 0, byte(recordType(address)), 0, 1)
		message = append(message, 0, 0, 0, seconds, 0, byte(address.BitLen()/8))
		message = append(message, address.AsSlice()...)
	}
	return message
}

func exchange(network, upstream string, query []byte) ([]byte, error) {
	server, err := net.DialTimeout(network, upstream, dnsTimeout)
	if err != nil {
		return nil, err
	}
	defer server.Close()
	if err := errors.Join(server.SetDeadline(time.Now().Add(dnsTimeout)), writeDNS(server, query)); err != nil {
		return nil, err
	}
	return readDNS(server)
}

// writeDNS and readDNS put a message's length before it on TCP.
func writeDNS(to net.Conn, message []byte) error {
	if _, stream := to.(*net.TCPConn); stream {
		message = append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
	}
	_, err := to.Write(message)
	return err
}

func readDNS(from net.Conn) (message []byte, err error) {
	size := uint16(dnsMaxSize)
	_, stream := from.(*net.TCPConn)
	if stream {
		if err := binary.Read(from, binary.BigEndian, &size); err != nil {
			return nil, err
		}
	}
	message = make([]byte, size)
	least := dnsHeaderSize
	if stream {
		least = max(least, int(size))
	}
	read, err := io.ReadAtLeast(from, message, least)
	return message[:read], err
}
