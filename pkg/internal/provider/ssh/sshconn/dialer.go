package sshconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

const (
	// connectTimeout is for reaching a server and getting its key. It leaves out the time that people take to answer.
	connectTimeout = 15 * time.Second
	keepAlive      = 5 * time.Second
	// keepAliveTimeout is how long a server may leave a keep-alive unanswered, which queues behind any upload.
	keepAliveTimeout = 45 * time.Second
	// maxJumps ends a config in which a jump host is its own.
	maxJumps = 8
)

// Dialer makes connections. It is safe for concurrent use.
type Dialer struct {
	acceptNewHostKeys bool
	ask               func(question string, secret bool) (string, error)

	// asking is held for each question, and guards what the answers led to.
	asking    sync.Mutex
	keys      map[string]ssh.Signer
	passwords map[string]secret.Value

	jumping sync.Mutex
	jumps   map[config.SSH]*Client
}

// NewDialer takes ask, which may be nil, to put questions to the user. Only one is asked at a time.
func NewDialer(acceptNewHostKeys bool, ask func(question string, secret bool) (string, error)) *Dialer {
	return &Dialer{
		acceptNewHostKeys: acceptNewHostKeys, ask: ask,
		keys: map[string]ssh.Signer{}, passwords: map[string]secret.Value{}, jumps: map[config.SSH]*Client{},
	}
}

// Client is one connection.
type Client struct {
	*ssh.Client
	// User and Hostname are as ssh's config resolves them.
	User, Hostname string
	// Direct is set if there is no jump host or proxy in between.
	Direct bool
	// Password is the one that the login took, if any.
	Password secret.Value

	closed atomic.Bool
}

// Alive reports whether the connection is still there.
func (c *Client) Alive() bool { return !c.closed.Load() }

// UnreachableError is a host that may yet answer, as one does that is still booting.
type UnreachableError struct{ Err error }

func (e *UnreachableError) Error() string { return e.Err.Error() }

func (e *UnreachableError) Unwrap() error { return e.Err }

// Dial connects to a host once. Hosts behind one jump host share the connection to it.
func (d *Dialer) Dial(ctx context.Context, target config.SSH) (*Client, error) {
	return d.dial(ctx, target, 0)
}

// Close ends the connections to jump hosts.
func (d *Dialer) Close() {
	d.jumping.Lock()
	defer d.jumping.Unlock()
	for _, jump := range d.jumps {
		_ = jump.Close()
	}
}

func (d *Dialer) dial(ctx context.Context, target config.SSH, depth int) (*Client, error) {
	s, err := resolve(ctx, target)
	if err != nil {
		return nil, err
	}
	conn, err := d.transport(ctx, s, depth)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	greeting := time.AfterFunc(connectTimeout, func() { _ = conn.Close() })
	defer greeting.Stop()

	known, err := loadKnownHosts(s)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	attempt := &login{Dialer: d, settings: s}
	defer attempt.close()
	var greeted bool
	var keyErr error
	session, channels, requests, err := ssh.NewClientConn(conn, s.address(), &ssh.ClientConfig{
		User: s.user, Auth: attempt.methods(), HostKeyAlgorithms: known.algorithms(),
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			// The key is shown again at each later key exchange.
			if greeted {
				return known.same(key)
			}
			greeting.Stop()
			greeted = true
			keyErr = d.checkHostKey(known, key)
			return keyErr
		},
	})
	switch {
	case err == nil:
		client := &Client{
			Client: ssh.NewClient(session, channels, requests), User: s.user, Hostname: s.hostname, Password: attempt.password,
			Direct: s.proxyJump == "" && s.proxyCommand == "",
		}
		go client.watch()
		return client, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case keyErr != nil:
		return nil, keyErr
	case !greeted && !strings.Contains(err.Error(), "no common algorithm"):
		err = fmt.Errorf("%s does not answer as an SSH server: %w%s", s.address(), err, proxyStderr(conn))
		return nil, &UnreachableError{err}
	}
	return nil, attempt.explain(err)
}

func (c *Client) watch() {
	go func() { _ = c.Wait(); c.closed.Store(true) }()
	for range time.Tick(keepAlive) {
		if !c.Alive() {
			return
		}
		silence := time.AfterFunc(keepAliveTimeout, func() { _ = c.Close() })
		_, _, _ = c.SendRequest("keepalive@openssh.com", true, nil) // Any answer will do.
		silence.Stop()
	}
}

func (d *Dialer) transport(ctx context.Context, s settings, depth int) (conn net.Conn, err error) {
	if s.proxyCommand != "" {
		return startProxy(s.proxyCommand)
	}
	dial := (&net.Dialer{}).DialContext
	if s.proxyJump != "" {
		jump, err := d.jumpHost(ctx, s, depth)
		if err != nil {
			return nil, err
		}
		dial = jump.DialContext
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err = dial(ctx, "tcp", s.address())
	if err == nil {
		return conn, nil
	}
	lookup, isLookup := errors.AsType[*net.DNSError](err)
	refusal, isRefusal := errors.AsType[*ssh.OpenChannelError](err)
	err = fmt.Errorf("cannot connect to %s: %w", s.address(), err)
	if (isLookup && lookup.IsNotFound) || (isRefusal && refusal.Reason == ssh.Prohibited) {
		return nil, err
	}
	return nil, &UnreachableError{err}
}

func (d *Dialer) jumpHost(ctx context.Context, s settings, depth int) (*Client, error) {
	if depth == 0 {
		d.jumping.Lock()
		defer d.jumping.Unlock()
	} else if depth > maxJumps {
		return nil, fmt.Errorf("the jump hosts before %s go round in a circle; "+
			"set 'ProxyJump none' for the first in ~/.ssh/config", s.alias)
	}
	hops := strings.Split(s.proxyJump, ",")
	last, err := config.ParseSSH(hops[len(hops)-1])
	if err != nil {
		return nil, err
	}
	last.ProxyJump = strings.Join(hops[:len(hops)-1], ",")
	last.IdentityFile = s.ownIdentity
	if jump := d.jumps[last]; jump != nil && jump.Alive() {
		return jump, nil
	}
	jump, err := d.dial(ctx, last, depth+1)
	if err != nil {
		return nil, fmt.Errorf("the jump host %s: %w", last.Host, err)
	}
	d.jumps[last] = jump
	return jump, nil
}

// proxied is a connection through a ProxyCommand.
type proxied struct {
	net.Conn
	stderr *transcript.Tail
}

func startProxy(script string) (net.Conn, error) {
	stderr := &transcript.Tail{}
	command := exec.Command("sh", "-c", "exec "+script)
	command.Stderr, command.WaitDelay = stderr, time.Second
	input, inputErr := command.StdinPipe()
	output, outputErr := command.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, command.Start()); err != nil {
		return nil, fmt.Errorf("starting the ProxyCommand: %w", err)
	}
	return proxied{stderr: stderr, Conn: node.Bridge(output, input, func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})}, nil
}

func proxyStderr(conn net.Conn) string {
	if proxy, ok := conn.(proxied); ok {
		return proxy.stderr.Quote()
	}
	return ""
}
