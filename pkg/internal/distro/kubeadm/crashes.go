package kubeadm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
)

// components each need the ones before them.
var components = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}

const (
	// loopExits make a loop. The kubelet starts a new container again at once, and then after ten seconds.
	loopExits = 3
	// A container that exits within quickExit has not waited for anything: the controller manager gives the API server
	// ten seconds, and that gives etcd twenty. One that lasts longer may be on a slow machine, and gets more tries.
	quickExit = 8 * time.Second
	// backOffLimit is how long the kubelet is left to its back-off, for each quick exit.
	backOffLimit = 10 * time.Second
	crashLines   = 10
)

// WatchCrashes follows the control plane's static pods.
func (*Driver) WatchCrashes(n node.Node, options crashloop.Options) crashloop.Check {
	watch := &crashWatch{Node: n, Options: options, histories: map[string]*history{}, firstPods: map[string]string{}}
	return watch.check
}

type crashWatch struct {
	node.Node
	crashloop.Options
	// kubeletStart is by the node's clock, which is ahead of ours by skew.
	kubeletStart time.Time
	skew         time.Duration
	histories    map[string]*history
	// firstPods has the UID of each component's pod when it was first seen.
	firstPods   map[string]string
	lastRestart time.Time
}

// history is the exits of one container since its kubelet started.
type history struct {
	podUID       string
	firstAttempt int
	firstExit    time.Time

	lastID string
	quick  bool
	output string
}

func (w *crashWatch) check(ctx context.Context) (crashes []*crashloop.Crash) {
	runs, _ := cri.Runs(ctx, w, metav1.NamespaceSystem)
	for _, component := range components {
		i := slices.IndexFunc(runs, func(run cri.Container) bool { return run.Metadata.Name == component })
		if i < 0 {
			continue
		}
		w.firstPods[component] = cmp.Or(w.firstPods[component], runs[i].Labels.PodUID)
		if !runs[i].Exited() || !w.isRecent(ctx, runs[i]) {
			continue
		}
		h, err := w.record(ctx, runs[i])
		if err != nil {
			continue
		}
		exits := runs[i].Metadata.Attempt - h.firstAttempt + 1
		looping := (h.quick && exits >= loopExits) || exits >= loopExits+w.TimeoutScale
		crashes = append(crashes, &crashloop.Crash{
			Node: w.Name(), Component: component, Exits: exits, Looping: looping, Output: h.output,
		})
		if h.quick && !looping && time.Since(h.firstExit) > time.Duration(exits)*backOffLimit {
			w.endBackOff(ctx)
		}
	}
	return crashes
}

// isRecent is false of a container that is left from before the node was stopped.
func (w *crashWatch) isRecent(ctx context.Context, run cri.Container) bool {
	if w.New {
		return true
	}
	if w.kubeletStart.IsZero() {
		const script = `export TZ=UTC; systemctl is-active --quiet kubelet
date -d "$(systemctl show --value -p ExecMainStartTimestamp kubelet)" +%s; date +%s`
		output, _ := node.Script(ctx, w, script) // With no kubelet, nothing is started again.
		var started, now int64
		if _, err := fmt.Sscan(output, &started, &now); err != nil {
			return false
		}
		w.kubeletStart = time.Unix(started, 0)
		w.skew = time.Until(time.Unix(now, 0))
	}
	return run.CreatedAt >= w.kubeletStart.UnixNano()
}

func (w *crashWatch) record(ctx context.Context, run cri.Container) (*history, error) {
	h := w.histories[run.Metadata.Name]
	if h != nil && h.lastID == run.ID {
		return h, nil
	}
	exit, message, err := cri.InspectExit(ctx, w, run.ID)
	if err != nil {
		return nil, err
	}
	output := cmp.Or(message, cri.LastLines(ctx, w, run.ID, crashLines))
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	// A changed manifest makes another pod.
	if h == nil || h.podUID != run.Labels.PodUID {
		h = &history{podUID: run.Labels.PodUID, firstAttempt: run.Metadata.Attempt, firstExit: exit.FinishedAt.Add(-w.skew)}
		// All the runs of a pod that appeared while we watched count, also those between two checks.
		if w.New || run.Labels.PodUID != w.firstPods[run.Metadata.Name] {
			h.firstAttempt = 0
		}
		w.histories[run.Metadata.Name] = h
	}
	h.lastID = run.ID
	h.quick = exit.Lasted() < quickExit
	h.output = output
	return h, nil
}

// endBackOff restarts the kubelet, which leaves its containers running. A back-off can be five minutes
// on a node that has run before, and until the next try nobody can tell a loop from a cause that has been mended.
func (w *crashWatch) endBackOff(ctx context.Context) {
	if w.New || time.Since(w.lastRestart) < backOffLimit {
		return
	}
	if node.Exec(ctx, w, "systemctl", "try-restart", "--no-block", "kubelet") == nil {
		w.lastRestart = time.Now()
	}
}
