package ssh

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// A host that was switched off could not be switched on again, so it is Kubernetes on it that stops and starts.

// Start waits for the host if it is booting.
func (m *member) Start(ctx context.Context) error {
	if m.problem != nil {
		if err := m.probe(ctx, m.cluster.BootTimeout); err != nil {
			return err
		}
	}
	if !m.ours() {
		return fmt.Errorf("host %s no longer has the node %s; remove that with 'kindlike delete node'", m, m.name)
	}
	const script = endEarlierStop + `rm -f "$1"; if systemctl cat "$2" >/dev/null 2>&1; then systemctl start $3 "$2"; fi`
	// A service may not finish starting until the other hosts' have.
	blocking := "--no-block"
	if m.claim.Service == kubeletUnit {
		blocking = ""
	}
	_, err := node.Script(ctx, m, script, stoppedPath, m.claim.Service, blocking)
	m.stopped = m.stopped && err != nil
	return node.WithoutCommand(err)
}

// endEarlierStop ends what is left of a stop whose client has gone. Its processes have the file $1 open as number 9.
const endEarlierStop = `while [ -e "$1" ]; do
  left=
  for open in /proc/[0-9]*/fd/9; do
    if [ "$open" -ef "$1" ]; then pid=${open#/proc/}; left="$left ${pid%%/*}"; fi
  done
  [ -n "$left" ] || break
  kill -KILL $left 2>/dev/null || true
done
`

// stopScript takes the file that marks the host as stopped, the pods' seconds, and the distribution's own script.
const stopScript = endEarlierStop + `exec 9>"$1"
if [ -x "$3" ]; then exec "$3" "$2"; fi
systemctl cat kubelet >/dev/null 2>&1 || exit 0
systemctl stop kubelet
crictl ps --quiet | xargs -r -n 1 -P 0 crictl --timeout=1m stop --timeout="$2"
crictl pods --quiet --state=ready | xargs -r -n 1 -P 0 crictl --timeout=1m stopp`

// Stop lasts through a reboot.
func (m *member) Stop(ctx context.Context, kill bool) error {
	if m.claim == nil {
		return m.problem
	}
	seconds := 0
	if !kill {
		seconds = graceSeconds(ctx)
	}
	_, err := node.Script(ctx, m, stopScript, stoppedPath, strconv.Itoa(seconds), m.claim.KillAll)
	m.stopped = m.stopped || err == nil
	return node.WithoutCommand(err)
}

// graceSeconds outlasts the context, so that the caller learns that time ran out before any pod is killed.
func graceSeconds(ctx context.Context) int {
	left := 24 * time.Hour
	if deadline, limited := ctx.Deadline(); limited {
		left = max(time.Until(deadline), 0)
	}
	return int(left/time.Second) + 2
}

// OpenDisk returns the host itself.
func (m *member) OpenDisk(ctx context.Context, _ []string) (node.Node, func(), error) {
	return m, func() {}, m.await(ctx, 0)
}

// Destroy puts the host back as it was. A host that is about to join again keeps what was uploaded.
func (m *member) Destroy(ctx context.Context) error { return m.reset(ctx, m.desired) }

func (m *member) reset(ctx context.Context, keepSoftware bool) error {
	switch err := m.probe(ctx, 0); {
	case err != nil && m.cluster.Forget:
		m.cluster.Report.Notef("Warning: %s is dropped as it is, because it cannot be reached. "+
			"To clean it up later, run on it as root: %s reset-host", m, node.AgentPath)
		m.problem, m.forgotten = nil, true
		return nil
	case err != nil:
		return fmt.Errorf("%w\nRun the command again when the host is back, or add --forget to leave it as it is", err)
	case !m.ours():
		return nil
	}
	if err := m.ensureAgent(ctx); err != nil {
		return err
	}
	args := []string{stoppedPath, m.claim.Uninstall, node.AgentPath}
	if keepSoftware {
		args = append(args, "--keep="+softwareDir)
	}
	const script = endEarlierStop + `script=$2 agent=$3; shift 3
if [ -x "$script" ]; then exec "$script" "$@"; fi
exec "$agent" reset-host "$@"`
	left, err := node.Script(ctx, m, script, args...)
	if err != nil {
		return fmt.Errorf("resetting host %s: %w", m, err)
	}
	for line := range strings.Lines(left) {
		m.cluster.Report.Notef("On %s, %s", m, strings.TrimSpace(line))
	}
	m.stopped = false
	m.setup = nil
	if !keepSoftware {
		m.claim = nil
	}
	return nil
}

// Delete resets every host that can be reached, and keeps the others in the inventory for another try.
func (c *cluster) Delete(ctx context.Context) (removed []string, err error) {
	members := c.selected(func(m *member) bool { return m.ours() || (m.problem != nil && !m.desired) })
	err = c.Report.Step("Resetting the hosts", func() error {
		return parallel.Each(members, func(m *member) error { return m.Destroy(ctx) })
	})
	for _, m := range members {
		if m.problem == nil && m.claim == nil {
			removed = append(removed, m.name)
		}
	}
	c.record.Nodes = nil
	return removed, errors.Join(err, c.save(true))
}

// SetAPIBackends updates each host's API load balancer. An unreachable host is updated when it is started.
func (c *cluster) SetAPIBackends(ctx context.Context, controlPlanes []node.Addresses, port int) error {
	list := backendsList(controlPlanes, port)
	return parallel.Each(c.selected((*member).reachable), func(m *member) error {
		// Hosts that use the user's own API load balancer have no list.
		const script = `if [ -e "$1" ] && [ "$(cat "$1")" != "$2" ]; then printf '%s\n' "$2" >"$1.new"; mv "$1.new" "$1"; fi`
		_, err := node.Script(ctx, m, script, protocol.BackendsFile, list)
		return node.WithoutCommand(err)
	})
}

func backendsList(controlPlanes []node.Addresses, port int) string {
	var lines []string
	for _, addresses := range controlPlanes {
		lines = append(lines, netip.AddrPortFrom(addresses.Primary(), uint16(port)).String())
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
