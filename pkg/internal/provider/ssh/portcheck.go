package ssh

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// portTimeout allows for a lost packet or two.
const portTimeout = 5 * time.Second

// These two are the agent's.
type portCheck struct {
	Token    string        `json:"token"`
	Sends    []portPath    `json:"sends"`
	Receives []portPath    `json:"receives"`
	Timeout  time.Duration `json:"timeout"`
}

type portPath struct {
	ID       int            `json:"id"`
	Protocol string         `json:"protocol"`
	To       netip.AddrPort `json:"to"`
	Listen   bool           `json:"listen"`
}

// canCheckPorts reports whether the agent can run on the host.
func (m *member) canCheckPorts() bool {
	return m.setup.facts.arch() != "" && lacks(m.setup.facts, "program", "mount", "unshare") == ""
}

func (p hostPath) canBeTried() bool { return p.from.canCheckPorts() && p.to.canCheckPorts() }

// tryPaths sends real packets along each path that can be tried, and returns the indexes of those that fail.
func tryPaths(ctx context.Context, paths []hostPath) (failed []int, err error) {
	checks, token := map[*member]*portCheck{}, rand.Text()
	var members []*member
	checkOf := func(m *member) *portCheck {
		if checks[m] == nil {
			checks[m], members = &portCheck{Token: token, Timeout: portTimeout}, append(members, m)
		}
		return checks[m]
	}
	for id, p := range paths {
		if p.canBeTried() {
			path := portPath{ID: id, Protocol: p.protocol, To: netip.AddrPortFrom(p.destination, uint16(p.number)), Listen: p.to.isNew()}
			sender, receiver := checkOf(p.from), checkOf(p.to)
			sender.Sends, receiver.Receives = append(sender.Sends, path), append(receiver.Receives, path)
		}
	}
	// Nobody sends before all listen, and nobody stops before all have their results.
	var listening, reported sync.WaitGroup
	listening.Add(len(members))
	reported.Add(len(members))
	results := make([][]int, len(members))
	err = onEach(members, func(m *member) error {
		session := m.startPortCheck(ctx, *checks[m])
		session.read()
		listening.Done()
		listening.Wait()
		_, _ = io.WriteString(session.input, "\n") // A failure shows at the end.
		results[slices.Index(members, m)] = session.read()
		reported.Done()
		reported.Wait()
		if err := session.end(); err != nil {
			return fmt.Errorf("host %s: cannot try its ports: %w", m.Host, err)
		}
		return nil
	})
	if err != nil {
		// A host that took no part would make the others' paths seem closed.
		return nil, err
	}
	return slices.Concat(results...), nil
}

type portSession struct {
	input  io.WriteCloser
	output *json.Decoder
	ended  chan error
}

// transientScript runs the program on its input, whose size is $1, from a tmpfs that only it sees and that ends with it.
const transientScript = `mount -n -t tmpfs -o mode=700 tmpfs /tmp
head -c "$1" >/tmp/kindlike-agent
chmod 700 /tmp/kindlike-agent
shift
exec /tmp/kindlike-agent "$@"`

// startPortCheck writes nothing to the host's disks.
func (m *member) startPortCheck(ctx context.Context, check portCheck) *portSession {
	stdin, input := io.Pipe()
	output, stdout := io.Pipe()
	session := &portSession{input: input, output: json.NewDecoder(output), ended: make(chan error, 1)}
	go func() {
		err := m.runPortCheck(ctx, check, stdin, stdout)
		_, _ = stdin.Close(), stdout.Close()
		session.ended <- err
	}()
	return session
}

func (m *member) runPortCheck(ctx context.Context, check portCheck, stdin io.Reader, stdout io.Writer) error {
	argument, err := json.Marshal(check)
	if err != nil {
		return err
	}
	program, err := m.cluster.agentFor(ctx, m.setup.facts.arch())
	if err != nil {
		return err
	}
	var complaint transcript.Tail
	err = m.Run(ctx, node.Command{
		Args:  []string{"unshare", "--mount", "sh", "-ec", transientScript, "sh", strconv.Itoa(len(program)), "check-ports", string(argument)},
		Stdin: io.MultiReader(bytes.NewReader(program), stdin), Stdout: stdout, Stderr: &complaint,
	})
	if err != nil {
		return fmt.Errorf("%w%s", err, complaint.Quote())
	}
	return nil
}

func (s *portSession) read() (failed []int) {
	_ = s.output.Decode(&failed) // A failure shows at the end.
	return failed
}

func (s *portSession) end() error {
	_ = s.input.Close()
	return <-s.ended
}
