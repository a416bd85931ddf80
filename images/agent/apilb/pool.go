//go:build linux

package apilb

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const dialTimeout = time.Second

// health orders backends, the best first.
type health int

const (
	ready health = iota
	unready
	// silent accepts connections and does not answer, as a server does until it has reached etcd.
	silent
	// noQuorum has lost its etcd, and leaves requests hanging.
	noQuorum
	unreachable
)

func (h health) String() string {
	return [...]string{"ready", "not ready", "silent", "without etcd", "unreachable"}[h]
}

type backend struct {
	address string
	health  health
	// alive ends when the backend is given up, and its connections with it.
	alive context.Context
	cut   context.CancelFunc
}

func (b *backend) renew() { b.alive, b.cut = context.WithCancel(context.Background()) }

// pool is the API load balancer's set of API servers.
type pool struct {
	mu       sync.Mutex
	backends []*backend
	turn     int
	// established is set once a backend has been ready.
	established atomic.Bool
}

func (p *pool) setAddresses(addresses []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	removed := func(b *backend) bool { return !slices.Contains(addresses, b.address) }
	for _, b := range p.backends {
		if removed(b) {
			b.cut()
		}
	}
	p.backends = slices.DeleteFunc(p.backends, removed)
	for _, address := range addresses {
		if !slices.ContainsFunc(p.backends, func(b *backend) bool { return b.address == address }) {
			added := &backend{address: address, health: silent}
			added.renew()
			p.backends = append(p.backends, added)
		}
	}
}

// byPreference returns a copy of the backends: the healthiest first, and equals taking turns.
func (p *pool) byPreference() []backend {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turn++
	order := make([]backend, len(p.backends))
	for i := range order {
		order[i] = *p.backends[(p.turn+i)%len(order)]
	}
	slices.SortStableFunc(order, func(a, b backend) int { return int(a.health - b.health) })
	return order
}

// dial connects to the best backend that accepts, or returns nil if none does in time.
// The context ends if that backend is given up.
func (p *pool) dial(timeout time.Duration) (net.Conn, context.Context) {
	for deadline := time.Now().Add(timeout); ; time.Sleep(50 * time.Millisecond) {
		for _, b := range p.byPreference() {
			if conn, err := net.DialTimeout("tcp", b.address, dialTimeout); err == nil {
				return conn, p.reached(b.address)
			}
		}
		if p.established.Load() || time.Now().After(deadline) {
			return nil, nil
		}
	}
}

// reached notes that a backend accepts connections, and returns its context.
func (p *pool) reached(address string) context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.backends {
		if b.address == address {
			if b.health == unreachable {
				b.health = silent
			}
			return b.alive
		}
	}
	return context.Background()
}

// has reports whether any backend is at least so healthy.
func (p *pool) has(wanted health) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.backends, func(b *backend) bool { return b.health <= wanted })
}

// allAccept reports whether every API server has at least been started, and may be about to work.
func (p *pool) allAccept() bool {
	for _, b := range p.byPreference() {
		conn, err := net.DialTimeout("tcp", b.address, dialTimeout)
		if err != nil {
			return false
		}
		_ = conn.Close()
		if b.health == noQuorum {
			return false
		}
	}
	return true
}

func (p *pool) checkAll() {
	p.mu.Lock()
	backends := slices.Clone(p.backends)
	p.mu.Unlock()
	probe := check
	if len(backends) == 1 {
		probe = checkAlone
	}
	var checks sync.WaitGroup
	for _, b := range backends {
		checks.Go(func() { p.record(b, probe(b.address)) })
	}
	checks.Wait()
}

func (p *pool) record(b *backend, now health) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case now == silent && b.health == noQuorum:
		// Without etcd, it often misses the check's deadline too.
		return
	case now != b.health:
		log.Printf("%s is %s", b.address, now)
	case now >= noQuorum:
		// Twice in a row, so that one lost packet cuts nobody off.
		b.cut()
		b.renew()
	}
	b.health = now
}

var checker = &http.Client{
	Timeout: 4 * dialTimeout,
	Transport: &http.Transport{
		DialContext:       (&net.Dialer{Timeout: dialTimeout}).DialContext,
		DisableKeepAlives: true,
		// The check sends nothing secret, and clients verify the server for themselves.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	},
}

// checkAlone only connects to a server that has no alternative. Requests and cuts would make a slow one slower.
func checkAlone(address string) health {
	conn, err := net.DialTimeout("tcp", address, checker.Timeout)
	if err != nil {
		return unreachable
	}
	_ = conn.Close()
	return ready
}

func check(address string) health {
	response, err := checker.Get("https://" + address + "/readyz")
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		return unreachable
	}
	if err != nil {
		return silent
	}
	defer response.Body.Close()
	if failures, _ := io.ReadAll(response.Body); bytes.Contains(failures, []byte("[-]etcd failed")) {
		return noQuorum
	}
	// A server that turns anonymous requests away is working too. One that has not read its roles yet forbids everything.
	if response.StatusCode >= http.StatusInternalServerError || response.StatusCode == http.StatusForbidden {
		return unready
	}
	return ready
}
