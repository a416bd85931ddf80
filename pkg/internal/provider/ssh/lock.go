package ssh

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// lockScript prints "locked" and holds the lock, or prints who has it. The file goes with the
// lock, so whoever opened it just before that finds it replaced, and tries again.
const lockScript = `file=/run/kindlike.lock
exec 9>>"$file" || exit
flock -n 9
case $? in
0) ;;
1) echo "held $(cat "$file")"; exit ;;
*) rm -f "$file"; exit 1 ;;
esac
[ "$file" -ef /proc/self/fd/9 ] || { echo held; exit; }
trap 'rm -f "$file"' EXIT
printf %s "$1" >"$file"
echo locked
` + provider.HoldScript

// TryLock locks every host that can be reached, so two clients exclude each other if they have any host in common.
func (c *Cluster) TryLock(ctx context.Context, holder string, lost func(error)) (release func(), err error) {
	members := c.selected(func(m *member) bool { return m.problem == nil && (m.ours() || m.wanted) })
	slices.SortFunc(members, func(a, b *member) int { return strings.Compare(a.hostname, b.hostname) })
	releases := make([]func(), len(members))
	unlock := func() {
		_ = onEach(members, func(m *member) error {
			if release := releases[slices.Index(members, m)]; release != nil {
				release()
			}
			return nil
		})
	}
	lock := func(m *member) (err error) {
		releases[slices.Index(members, m)], err = m.lock(ctx, holder, lost)
		return err
	}
	// With the first host first, one of two clients that start together gets them all.
	if err = onEach(members[:min(1, len(members))], lock); err == nil && len(members) > 1 {
		err = onEach(members[1:], lock)
	}
	if err == nil {
		// Before any change, so that a run that is killed leaves no host that cannot be found again.
		err = c.save(true)
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return func() {
		if err := c.save(false); err != nil {
			c.Report.Notef("Warning: %v", err)
		}
		unlock()
	}, nil
}

func (m *member) lock(ctx context.Context, holder string, lost func(error)) (release func(), err error) {
	input, feed := io.Pipe()
	output, printed := io.Pipe()
	var complaint transcript.Tail
	ended := make(chan struct{})
	lasting, abort := context.WithCancel(context.WithoutCancel(ctx))
	var runErr error
	go func() {
		defer close(ended)
		runErr = m.Run(lasting, node.Command{Args: []string{"bash", "-c", lockScript, "bash", holder}, Stdin: input, Stdout: printed, Stderr: &complaint})
		_, _ = printed.Close(), input.Close()
	}()
	finish := func() {
		_ = feed.Close()
		defer time.AfterFunc(5*time.Second, abort).Stop()
		<-ended
		abort()
	}
	stopWatching := context.AfterFunc(ctx, abort)
	answer, _ := bufio.NewReader(output).ReadString('\n') // No answer is a failure, which the command's own error explains.
	stopWatching()
	if answer == "locked\n" {
		stop := provider.Hold(feed, func() { <-ended }, func(err error) { lost(cmp.Or(lostConnection(runErr), err)) })
		return func() { stop(); finish() }, nil
	}
	finish()
	if other, held := strings.CutPrefix(answer, "held"); held {
		return nil, &provider.LockedError{Holder: cmp.Or(strings.TrimSpace(other), "another command")}
	}
	return nil, fmt.Errorf("cannot lock host %s, which needs bash and flock: %w%s", m.Host, runErr, complaint.Quote())
}

func lostConnection(err error) error {
	if _, exited := errors.AsType[node.ExitStatus](err); err == nil || exited {
		return nil
	}
	return fmt.Errorf("%w; run the command again when it is back", err)
}
