//go:build linux

package podnet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/kindlike/kindlike/images/agent/cni"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/proxy"
	"github.com/kindlike/kindlike/images/agent/system"
)

// The network pod on a host keeps a network namespace that is linked as a pod's is, and probes the network from there.
// That takes no image, no scheduling and no change to the cluster, and every host has one for the others to reach.
const (
	probeLink = cni.LinkPrefix + "-probe"
	probePort = 7
	// probeSize makes packets of the full size, so that a path with a smaller MTU shows.
	probeSize = 16 << 10
	// probeTries are each made with a new socket, since a flow that began before its rules keeps failing.
	probeTries = 4
)

// probeAddress is the last of a range, which the IPAM plugin does not hand out.
func probeAddress(podRange netip.Prefix) netip.Addr {
	octets := podRange.Addr().AsSlice()
	for bit := podRange.Bits(); bit < len(octets)*8; bit++ {
		octets[bit/8] |= 0x80 >> (bit % 8)
	}
	address, _ := netip.AddrFromSlice(octets)
	return address
}

type probeServer struct{ namespace *netNamespace }

// newProbeServer answers other hosts' probes from now on.
func newProbeServer() (*probeServer, error) {
	namespace, err := newNetNamespace()
	if err != nil {
		return nil, err
	}
	var listener net.Listener
	if err := namespace.do(func() (err error) {
		listener, err = net.Listen("tcp", fmt.Sprint(":", probePort))
		return err
	}); err != nil {
		return nil, err
	}
	go proxy.AcceptEach(listener, func(conn net.Conn) {
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		_, _ = io.CopyN(conn, conn, probeSize) // The other end reports.
	})
	return &probeServer{namespace}, nil
}

// install links the namespace to the node. With fixed neighbours, the node's end needs no address.
func (p *probeServer) install(n podNetwork, mtu int) error {
	const nodeMAC, probeMAC = "02:6b:6c:00:00:01", "02:6b:6c:00:00:02"
	var outside []string
	if p.namespace.do(func() error { _, err := net.InterfaceByName("eth0"); return err }) != nil {
		// That of an earlier network pod may not have gone yet.
		_, _ = system.Run("ip", "link", "delete", probeLink)
		outside = append(outside, fmt.Sprintf("link add %s address %s type veth peer name eth0 address %s netns %s",
			probeLink, nodeMAC, probeMAC, p.namespace.path))
	}
	outside = append(outside, linkUp(probeLink, mtu, nil)...)
	inside := linkUp("eth0", mtu, nil)
	for _, podRange := range n.OwnRanges {
		address, gateway, noDAD := probeAddress(podRange), "169.254.0.1", ""
		if address.Is6() {
			gateway, noDAD = "fe80::1", " nodad"
		}
		outside = append(outside,
			fmt.Sprintf("neighbour replace %s lladdr %s dev %s nud permanent", address, probeMAC, probeLink),
			fmt.Sprintf("route replace %s dev %s", address, probeLink))
		inside = append(inside,
			fmt.Sprintf("address replace %s dev eth0%s", address, noDAD),
			fmt.Sprintf("neighbour replace %s lladdr %s dev eth0 nud permanent", gateway, nodeMAC),
			fmt.Sprintf("route replace default via %s dev eth0 onlink", gateway))
	}
	if err := system.IPBatch(outside); err != nil {
		return err
	}
	return p.namespace.do(func() error { return system.IPBatch(inside) })
}

// serve takes one request on each connection. Only root may connect.
func (p *probeServer) serve(path string) error {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(path)); err != nil {
		return err
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	go proxy.AcceptEach(listener, func(conn net.Conn) {
		var request protocol.ProbeRequest
		err := json.NewDecoder(conn).Decode(&request)
		if err == nil {
			err = json.NewEncoder(conn).Encode(p.probe(request))
		}
		if err != nil {
			log.Printf("answering a probe: %v", err)
		}
	})
	return os.Chmod(path, 0o600)
}

func (p *probeServer) probe(request protocol.ProbeRequest) protocol.ProbeFailures {
	var (
		failures = protocol.ProbeFailures{Peers: map[netip.Prefix]string{}}
		mu       sync.Mutex
		probes   sync.WaitGroup
	)
	start := func(try func(context.Context) error, failed func(reason string)) {
		probes.Go(func() {
			if err := tryFor(request.Timeout, try); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failed(reasonOf(err))
			}
		})
	}
	if request.Service.IsValid() {
		start(func(ctx context.Context) error { return p.connect(ctx, request.Service, 0) },
			func(reason string) { failures.Service = reason })
	}
	if request.DNS.IsValid() {
		start(func(ctx context.Context) error { return p.resolve(ctx, request.DNS, request.Name) },
			func(reason string) { failures.DNS = reason })
	}
	for _, podRange := range request.Peers {
		peer := netip.AddrPortFrom(probeAddress(podRange), probePort)
		start(func(ctx context.Context) error { return p.connect(ctx, peer, probeSize) },
			func(reason string) { failures.Peers[podRange] = reason })
	}
	probes.Wait()
	return failures
}

func tryFor(timeout time.Duration, try func(context.Context) error) (err error) {
	for range probeTries {
		ctx, cancel := context.WithTimeout(context.Background(), timeout/probeTries)
		err = try(ctx)
		cancel()
		if err == nil {
			break
		}
	}
	return err
}

// reasonOf leaves out the addresses, which the client knows.
func reasonOf(err error) string {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
		return "no such name"
	} else if ok && !lookup.IsTimeout {
		return "no valid answer"
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return "no answer"
	}
	if failure, ok := errors.AsType[*os.SyscallError](err); ok {
		return failure.Err.Error()
	}
	return err.Error()
}

func (p *probeServer) dial(ctx context.Context, network string, to netip.AddrPort) (conn net.Conn, err error) {
	err = p.namespace.do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, to.String())
		return err
	})
	return conn, err
}

// connect has some bytes echoed, unless size is 0.
func (p *probeServer) connect(ctx context.Context, to netip.AddrPort, size int) error {
	conn, err := p.dial(ctx, "tcp", to)
	if err != nil {
		return err
	}
	defer conn.Close()
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	data := make([]byte, size)
	_, err = conn.Write(data)
	if err == nil {
		_, err = io.ReadFull(conn, data)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return errors.New("small packets pass and large ones do not, so the MTU between the hosts is less than their links'")
	}
	return err
}

func (p *probeServer) resolve(ctx context.Context, server netip.AddrPort, name string) error {
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return p.dial(ctx, "udp", server)
	}}
	_, err := resolver.LookupNetIP(ctx, "ip", name)
	return err
}
