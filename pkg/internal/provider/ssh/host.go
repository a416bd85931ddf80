package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/alessio/shellescape"
	"golang.org/x/crypto/ssh"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/sshconn"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// remote is a machine that is reached over one SSH connection.
type remote struct {
	dialer *sshconn.Dialer
	target config.SSH
	name   string

	mu     sync.Mutex
	client *sshconn.Client
	root   rootAccess
}

// Name is the node's, or until it has one, the host's.
func (h *remote) Name() string { return cmp.Or(h.name, h.String()) }

// String names the host as its user did.
func (h *remote) String() string {
	if h.target.Port == 0 {
		return h.target.Host
	}
	return net.JoinHostPort(h.target.Host, fmt.Sprint(h.target.Port))
}

// connection connects if need be, and finds out how to become root.
func (h *remote) connection(ctx context.Context) (*sshconn.Client, rootAccess, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.client != nil && h.client.Alive() {
		return h.client, h.root, nil
	}
	client, err := h.dialer.Dial(ctx, h.target)
	if err != nil {
		return nil, rootAccess{}, fmt.Errorf("host %s: %w", h, err)
	}
	h.root, err = h.findRootAccess(ctx, client)
	if err != nil {
		_ = client.Close()
		return nil, rootAccess{}, fmt.Errorf("host %s: %w", h, err)
	}
	h.client = client
	return client, h.root, nil
}

// await connects, and gives a host that does not answer some time to boot.
func (h *remote) await(ctx context.Context, timeout time.Duration) error {
	defer progress.WaitingOn(ctx, func() string { return "host " + h.String() + " has not answered yet" })()
	deadline := time.Now().Add(timeout)
	whileBooting := func(err error) (time.Duration, error) {
		if !isUnreachable(err) || time.Now().After(deadline) {
			return 0, err
		}
		progress.Waiting(ctx, err)
		return time.Second, nil
	}
	return retry.Loop(ctx, whileBooting, func() error {
		_, _, err := h.connection(ctx)
		return err
	})
}

func isUnreachable(err error) bool {
	_, unreachable := errors.AsType[*sshconn.UnreachableError](err)
	return unreachable
}

func (h *remote) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.client != nil {
		_ = h.client.Close()
	}
}

// environment makes commands behave alike on every host, whatever its user's locale and search path.
var environment = []string{
	"env", "LC_ALL=C", "HOME=/root", "CONTAINER_RUNTIME_ENDPOINT=unix://" + containerdSocket,
	"PATH=" + softwareDir + "/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
}

// Run runs a command as root.
func (h *remote) Run(ctx context.Context, command node.Command) error {
	client, root, err := h.connection(ctx)
	if err != nil {
		return err
	}
	command.Args = slices.Concat(environment, command.Args)
	err = runOn(ctx, client, root.elevate(command))
	if _, exited := errors.AsType[node.ExitStatus](err); err != nil && !exited && ctx.Err() == nil {
		return fmt.Errorf("the connection to host %s was lost: %w", h, err)
	}
	return err
}

// runQuoting is Run with the end of the command's standard error quoted in a failure.
func (h *remote) runQuoting(ctx context.Context, command node.Command) error {
	stderr := &transcript.Tail{}
	command.Stderr = stderr
	if err := h.Run(ctx, command); err != nil {
		return fmt.Errorf("%w%s", err, stderr.Quote())
	}
	return nil
}

// runOn runs a command as the user who logged in.
func runOn(ctx context.Context, client *sshconn.Client, command node.Command) error {
	session, err := newSession(ctx, client)
	if err != nil {
		return err
	}
	defer session.Close()
	if terminal := command.Terminal; terminal != nil {
		if err := session.RequestPty(terminal.Type, int(terminal.Size.Rows), int(terminal.Size.Columns), nil); err != nil {
			return fmt.Errorf("the server gives no terminal: %w", err)
		}
		sizeCtx, stop := context.WithCancel(ctx)
		defer stop()
		go followSize(sizeCtx, session, terminal.Resized)
	}
	command, showBanner := withoutBanner(command)
	session.Stdout, session.Stderr = command.Stdout, command.Stderr
	// The session's own copying would wait for input that the command no longer wants.
	input, err := session.StdinPipe()
	if err == nil {
		err = session.Start(shellescape.QuoteCommand(command.Args))
	}
	if err != nil {
		return err
	}
	go func() {
		if command.Stdin != nil {
			_, _ = io.Copy(input, command.Stdin) // The exit status tells the rest.
		}
		_ = input.Close()
	}()
	ended := make(chan error, 1)
	go func() { ended <- session.Wait() }()
	select {
	case err = <-ended:
		showBanner()
	case <-ctx.Done():
		// On a connection that hangs, so would these.
		go func() { _ = session.Signal(ssh.SIGTERM); _ = session.Close() }()
		select {
		case <-ended:
		case <-time.After(5 * time.Second):
			_ = client.Close()
		}
		return context.Cause(ctx)
	}
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		return node.ExitStatus(exit.ExitStatus())
	}
	return err
}

// newSession waits its turn, because a server allows only so many on one connection: ten by default.
func newSession(ctx context.Context, client *sshconn.Client) (session *ssh.Session, err error) {
	ended := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) {
		session, err = client.NewSession()
		_, refused := errors.AsType[*ssh.OpenChannelError](err)
		return !refused, nil
	})
	if ended != nil {
		return nil, fmt.Errorf("%w: the server allows no further session; raise its MaxSessions", context.Cause(ctx))
	}
	return session, err
}

func followSize(ctx context.Context, session *ssh.Session, resized <-chan node.TerminalSize) {
	for {
		select {
		case size := <-resized:
			_ = session.WindowChange(int(size.Rows), int(size.Columns)) // The command may just have ended.
		case <-ctx.Done():
			return
		}
	}
}

// ReadFile reads a file as root.
func (h *remote) ReadFile(ctx context.Context, path string) ([]byte, error) {
	content, err := node.Script(ctx, h, `[ -e "$1" ] || exit 44; cat -- "$1"`, path)
	if errors.Is(err, node.ExitStatus(44)) {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s on node %s: %w", path, h.Name(), node.WithoutCommand(err))
	}
	return []byte(content), nil
}

// Dial has the server forward the connection, which takes no session.
// Where the server will not, or only root may connect, the agent relays it.
func (h *remote) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	client, _, err := h.connection(ctx)
	if err != nil {
		return nil, err
	}
	if network != "tcp" {
		return node.Relay(ctx, h, network, address)
	}
	// The server itself would wait for minutes on an address that drops packets.
	limited, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	conn, err := client.DialContext(limited, network, address)
	refusal, refused := errors.AsType[*ssh.OpenChannelError](err)
	switch {
	case err == nil:
		return node.Bridge(conn, conn, func() { _ = conn.Close() }), nil
	case refused && refusal.Reason == ssh.Prohibited:
		return node.Relay(ctx, h, network, address)
	case refused:
		err = errors.New(strings.ToLower(refusal.Message))
	}
	return nil, fmt.Errorf("%s cannot connect to %s: %w", h.Name(), address, err)
}
