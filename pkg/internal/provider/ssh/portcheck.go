package ssh

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// portTimeout allows for a lost packet or two.
const portTimeout = 5 * time.Second

// canCheckPorts reports whether the agent can run on the host.
func (m *member) canCheckPorts() bool {
	return m.setup.facts.arch() != "" && len(m.setup.facts.missing("binary", "mount", "unshare")) == 0
}

func (p hostPath) canBeProbed() bool { return p.from.canCheckPorts() && p.to.canCheckPorts() }

// probePaths sends real packets along each path that can be probed, and returns the indexes of those that fail.
func probePaths(ctx context.Context, paths []hostPath) (failed []int, err error) {
	var members []*member
	checks := map[*member]*protocol.PortCheck{}
	token := rand.Text()
	checkOf := func(m *member) *protocol.PortCheck {
		if checks[m] == nil {
			checks[m] = &protocol.PortCheck{Token: token, Timeout: portTimeout}
			members = append(members, m)
		}
		return checks[m]
	}
	for id, p := range paths {
		if p.canBeProbed() {
			to := netip.AddrPortFrom(p.destination, uint16(p.number))
			path := protocol.PortPath{ID: id, Protocol: p.protocol, To: to, Listen: p.to.isNew()}
			sender, receiver := checkOf(p.from), checkOf(p.to)
			sender.Sends, receiver.Receives = append(sender.Sends, path), append(receiver.Receives, path)
		}
	}
	// All hosts run at once. None sends before all listen, and none stops before all have their results.
	var sessions []*portSession
	for _, m := range members {
		sessions = append(sessions, m.startPortCheck(ctx, *checks[m]))
	}
	for _, session := range sessions {
		session.read()
	}
	for _, session := range sessions {
		_, _ = io.WriteString(session.input, "\n") // A failure shows at the end.
	}
	for _, session := range sessions {
		failed = append(failed, session.read()...)
	}
	if err := parallel.Each(sessions, (*portSession).end); err != nil {
		// A host that took no part would make the others' paths seem closed.
		return nil, err
	}
	return failed, nil
}

type portSession struct {
	input  io.WriteCloser
	output *json.Decoder
	ended  chan error
}

// transientScript runs the binary on its input, whose size is $1, from a private tmpfs that ends with the process.
const transientScript = `mount -n -t tmpfs -o mode=700 tmpfs /tmp
head -c "$1" >/tmp/kindlike-agent
chmod 700 /tmp/kindlike-agent
shift
exec /tmp/kindlike-agent "$@"`

// startPortCheck writes nothing to the host's disks.
func (m *member) startPortCheck(ctx context.Context, check protocol.PortCheck) *portSession {
	stdin, input := io.Pipe()
	output, stdout := io.Pipe()
	session := &portSession{input: input, output: json.NewDecoder(output), ended: make(chan error, 1)}
	go func() {
		err := m.runPortCheck(ctx, check, stdin, stdout)
		_, _ = stdin.Close(), stdout.Close()
		if err != nil {
			err = fmt.Errorf("host %s: cannot probe its ports: %w", m, err)
		}
		session.ended <- err
	}()
	return session
}

func (m *member) runPortCheck(ctx context.Context, check protocol.PortCheck, stdin io.Reader, stdout io.Writer) error {
	argument, err := json.Marshal(check)
	if err != nil {
		return err
	}
	binary, err := m.cluster.agentFor(ctx, m.setup.facts.arch())
	if err != nil {
		return err
	}
	size := strconv.Itoa(len(binary))
	args := []string{"unshare", "--mount", "sh", "-ec", transientScript, "sh", size, "check-ports", string(argument)}
	stdin = io.MultiReader(bytes.NewReader(binary), stdin)
	return m.runQuoting(ctx, node.Command{Args: args, Stdin: stdin, Stdout: stdout})
}

func (s *portSession) read() (failed []int) {
	_ = s.output.Decode(&failed) // A failure shows at the end.
	return failed
}

func (s *portSession) end() error {
	_ = s.input.Close()
	// The last newline may be unread, and would hold up its writer.
	s.read()
	return <-s.ended
}
