package kubeadm

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
)

// crashingNode has a kubelet that starts one container again and again, with a real one's back-off.
type crashingNode struct {
	node.Absent
	// The container lasts for lasts on its next failures runs, and for good after that.
	lasts    time.Duration
	failures int
	// lateBy is how long after the end of a back-off the kubelet looks at the pod again.
	lateBy time.Duration

	// ahead is how far the node's clock is ahead of ours.
	ahead             time.Duration
	kubeletStart      time.Time
	backOff           time.Duration
	attempt           int
	created, finished time.Time
	restarts          int
	podUID            string
}

func (n *crashingNode) now() time.Time { return time.Now().Add(n.ahead) }

func (n *crashingNode) start(at time.Time) {
	n.created, n.finished = at, time.Time{}
	if n.failures > 0 {
		n.finished = at.Add(n.lasts)
		n.failures--
	}
}

func (n *crashingNode) exited() bool { return !n.finished.IsZero() && !n.finished.After(n.now()) }

func (n *crashingNode) catchUp() {
	for n.exited() {
		next := n.finished.Add(n.backOff + min(n.lateBy, n.backOff))
		if next.Before(n.kubeletStart) {
			next = n.kubeletStart
		}
		next = next.Add(2 * time.Second)
		if next.After(n.now()) {
			return
		}
		n.attempt++
		n.backOff = max(2*n.backOff, 10*time.Second)
		n.start(next)
	}
}

func (n *crashingNode) Run(_ context.Context, command node.Command) (err error) {
	n.catchUp()
	state := "CONTAINER_RUNNING"
	if n.exited() {
		state = "CONTAINER_EXITED"
	}
	switch line := strings.Join(command.Args, " "); {
	case strings.HasPrefix(line, "crictl ps"):
		_, err = fmt.Fprintf(command.Stdout, `{"containers": [{"id": "c%d", "state": %q, "createdAt": "%d",
			"metadata": {"name": "kube-apiserver", "attempt": %[1]d}, "labels": {"io.kubernetes.pod.uid": %[4]q}}]}`,
			n.attempt, state, n.created.UnixNano(), n.podUID)
	case strings.HasPrefix(line, "crictl inspect"):
		_, err = fmt.Fprintf(command.Stdout, `{"status": {"startedAt": %q, "finishedAt": %q}}`,
			n.created.Format(time.RFC3339Nano), n.finished.Format(time.RFC3339Nano))
	case strings.Contains(line, "crictl logs"):
		_, err = fmt.Fprintln(command.Stdout, "Error: unknown flag")
	case strings.Contains(line, "ExecMainStartTimestamp"):
		_, err = fmt.Fprintln(command.Stdout, n.kubeletStart.Unix(), n.now().Unix())
	case strings.Contains(line, "try-restart"):
		n.kubeletStart, n.backOff = n.now(), 0
		n.restarts++
	default:
		err = fmt.Errorf("unexpected command %q", line)
	}
	return err
}

func TestExitsOfANewPodBetweenTwoChecksCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &crashingNode{Absent: "n1", podUID: "old", kubeletStart: time.Now(), created: time.Now()}
		check := new(Driver).WatchCrashes(n, crashloop.Options{TimeoutScale: 1})
		check(t.Context())
		n.podUID, n.failures = "new", 2
		n.start(n.now())
		time.Sleep(3 * time.Second)
		if crashes := check(t.Context()); len(crashes) != 1 || crashes[0].Exits != 2 {
			t.Errorf("got %v", crashes)
		}
	})
}

// firstLoop checks as often as a wait does.
func firstLoop(t *testing.T, check crashloop.Check, limit time.Duration) *crashloop.Crash {
	began := time.Now()
	for time.Sleep(4 * time.Second); time.Since(began) < limit; time.Sleep(2 * time.Second) {
		if crashes := check(t.Context()); len(crashes) > 0 && crashes[0].Looping {
			return crashes[0]
		}
	}
	return nil
}

func TestWhichExitsAreALoop(t *testing.T) {
	const forEver, quick, slow = 1000, time.Second, 20 * time.Second
	isNew, existing := crashloop.Options{New: true, TimeoutScale: 1}, crashloop.Options{TimeoutScale: 1}
	newAndSlow := crashloop.Options{New: true, TimeoutScale: 10}
	made := func(n *crashingNode) { n.start(n.now()) }
	// The kubelet has used its one start without back-off on the container from before the stop.
	booted := func(n *crashingNode) {
		n.attempt, n.created, n.finished = 7, n.now().Add(-time.Hour), n.now().Add(-time.Hour)
	}
	busy := func(n *crashingNode) {
		booted(n)
		n.lateBy = 10 * time.Second
	}
	slowKubelet := func(n *crashingNode) {
		booted(n)
		n.kubeletStart = n.now().Add(time.Minute)
	}
	backingOff := func(n *crashingNode) {
		n.kubeletStart, n.backOff = n.now().Add(-time.Hour), 5*time.Minute
		n.attempt, n.created, n.finished = 7, n.now().Add(-time.Minute), n.now().Add(-time.Minute)
	}
	for name, test := range map[string]struct {
		prepare  func(*crashingNode)
		options  crashloop.Options
		lasts    time.Duration
		failures int
		// within is how soon a loop must be found. With 0, none must be, and the container must run after 100 seconds.
		within time.Duration
	}{
		"a new node":                       {made, isNew, quick, forEver, 20 * time.Second},
		"a new node with a long timeout":   {made, newAndSlow, quick, forEver, 20 * time.Second},
		"a new node, twice":                {made, isNew, quick, 2, 0},
		"waiting for etcd three times":     {made, isNew, slow, 3, 0},
		"waiting for etcd for ever":        {made, isNew, slow, forEver, 2 * time.Minute},
		"after a boot":                     {booted, existing, quick, forEver, 30 * time.Second},
		"after a boot, on a busy machine":  {busy, existing, quick, forEver, 30 * time.Second},
		"after a boot, twice":              {booted, existing, quick, 2, 0},
		"left from before a stop":          {slowKubelet, existing, quick, 0, 0},
		"in a long back-off":               {backingOff, existing, quick, forEver, 30 * time.Second},
		"in a long back-off, since mended": {backingOff, existing, quick, 0, 0},
	} {
		for _, ahead := range []time.Duration{0, time.Hour, -time.Hour} {
			synctest.Test(t, func(t *testing.T) {
				n := &crashingNode{Absent: "n1", lasts: test.lasts, failures: test.failures, ahead: ahead}
				n.kubeletStart = n.now()
				test.prepare(n)
				loop := firstLoop(t, new(Driver).WatchCrashes(n, test.options), cmp.Or(test.within, 100*time.Second))
				switch {
				case test.within == 0 && (loop != nil || !n.finished.IsZero()):
					t.Errorf("%s: got %v; the container has exited: %v", name, loop, n.exited())
				case test.within > 0 && (loop == nil || loop.Output != "Error: unknown flag"):
					t.Errorf("%s: got %v", name, loop)
				case n.restarts >= loopExits || (n.restarts > 0 && test.options.New):
					t.Errorf("%s: the kubelet was restarted %d times", name, n.restarts)
				}
			})
		}
	}
}
