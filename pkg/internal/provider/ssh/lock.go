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
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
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
func (c *cluster) TryLock(ctx context.Context, holder string, lost func(error)) (release func(), err error) {
	members := c.selected(func(m *member) bool { return m.problem == nil && (m.ours() || m.desired) })
	slices.SortFunc(members, func(a, b *member) int { return strings.Compare(a.hostname, b.hostname) })
	releases := make([]func(), len(members))
	lock := func(m *member) (err error) {
		releases[slices.Index(members, m)], err = m.lock(ctx, holder, lost)
		return err
	}
	unlock := func() {
		held := slices.DeleteFunc(slices.Clone(releases), func(release func()) bool { return release == nil })
		_ = parallel.Each(held, func(release func()) error { release(); return nil })
	}
	// Of two clients that start together, the one that gets the first host gets them all.
	first := min(1, len(members))
	err = parallel.Each(members[:first], lock)
	if err == nil {
		err = parallel.Each(members[first:], lock)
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
	ended := make(chan struct{})
	lasting, abort := context.WithCancel(context.WithoutCancel(ctx))
	var runErr error
	go func() {
		defer close(ended)
		args := []string{"bash", "-c", lockScript, "bash", holder}
		runErr = m.runQuoting(lasting, node.Command{Args: args, Stdin: input, Stdout: printed})
		_, _ = printed.Close(), input.Close()
	}()
	finish := func() {
		_ = feed.Close()
		defer time.AfterFunc(5*time.Second, abort).Stop()
		<-ended
		abort()
	}
	stopWatching := context.AfterFunc(ctx, abort)
	answer, _ := bufio.NewReader(output).ReadString('\n') // If there is no answer, runErr says why.
	stopWatching()
	if answer == "locked\n" {
		stop := provider.Hold(feed, func() { <-ended }, func(err error) { lost(cmp.Or(lostConnection(runErr), err)) })
		return func() { stop(); finish() }, nil
	}
	finish()
	if other, held := strings.CutPrefix(answer, "held"); held {
		return nil, &provider.LockedError{Holder: cmp.Or(strings.TrimSpace(other), "another command")}
	}
	return nil, fmt.Errorf("cannot lock host %s, which needs bash and flock: %w", m, runErr)
}

func lostConnection(err error) error {
	if _, exited := errors.AsType[node.ExitStatus](err); err == nil || exited {
		return nil
	}
	return fmt.Errorf("%w; run the command again when it is back", err)
}
