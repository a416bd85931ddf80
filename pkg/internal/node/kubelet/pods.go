package kubelet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"golang.org/x/sync/errgroup"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// minimumGrace is what the kubelet leaves a container whose hook has used up its grace period.
const minimumGrace = 2 * time.Second

// container is a running one, with what the kubelet noted on it so that it can be stopped without the API.
type container struct {
	ID           string
	PodSandboxID string
	Metadata     struct{ Name string }
	Labels       struct {
		Namespace string `json:"io.kubernetes.pod.namespace"`
		Pod       string `json:"io.kubernetes.pod.name"`
	}
	Annotations struct {
		GracePeriod string `json:"io.kubernetes.pod.terminationGracePeriod"`
		PreStop     string `json:"io.kubernetes.container.preStopHandler"`
		Ports       string `json:"io.kubernetes.container.ports"`
	}
}

func (c container) pod() string { return c.Labels.Namespace + "/" + c.Labels.Pod }

func (c container) grace() time.Duration {
	seconds, err := strconv.Atoi(c.Annotations.GracePeriod)
	if err != nil {
		seconds = corev1.DefaultTerminationGracePeriodSeconds
	}
	return time.Duration(seconds) * time.Second
}

var systemContainers = []string{
	"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "coredns", "kindnet-cni",
}

// system is true of the cluster's own containers. Users' pods may need them to end well, and they have nothing to save.
func (c container) system() bool {
	return c.Labels.Namespace == "local-path-storage" ||
		(c.Labels.Namespace == metav1.NamespaceSystem && slices.Contains(systemContainers, c.Metadata.Name))
}

var (
	listScript = node.ShellScript{Name: "containers-list", Source: `crictl ps --state=running --output=json`}

	// It takes each container as ID:SECONDS, and prints those that had to be killed. One that is gone is stopped too.
	stopContainersScript = node.ShellScript{Name: "containers-stop", Source: `for each; do
  id=${each%:*} seconds=${each#*:}
  {
    crictl --timeout=1m stop --timeout="$seconds" "$id" >/dev/null || [ -z "$(crictl ps --quiet --id "$id")" ]
    code=$(crictl inspect --output=go-template --template='{{.status.exitCode}}' "$id" 2>/dev/null) || true
    [ "$code" != 137 ] || echo "$id"
  } &
  jobs="${jobs:-} $!"
done
for job in $jobs; do wait "$job"; done`}
)

func list(ctx context.Context, n node.Node) ([]container, error) {
	output, err := listScript.Run(ctx, n)
	if err != nil {
		return nil, err
	}
	var listed struct{ Containers []container }
	if err := json.Unmarshal([]byte(output), &listed); err != nil {
		return nil, fmt.Errorf("reading the containers of %s: %w", n.Name(), err)
	}
	return slices.DeleteFunc(listed.Containers, container.system), nil
}

// StopResult says which pods did not stop as their specs ask.
type StopResult struct {
	// Killed names the pods that did not end in time.
	Killed []string
	// FailedHooks has a line for each preStop hook that failed. As with the kubelet, its container is stopped anyway.
	FailedHooks []string
	// GraceLeft is the longest grace period of the containers that still run.
	GraceLeft time.Duration
}

type stopping struct {
	node.Node
	// limit cuts grace periods short.
	limit time.Time

	mu sync.Mutex
	StopResult
	pending []container
}

// StopPods ends the containers of users' pods as the kubelet would, which must be stopped already: each runs its
// preStop hook, gets its stop signal, and is killed when its grace period ends, or at limit. The pods stay in the API.
func StopPods(ctx context.Context, n node.Node, limit time.Time) (StopResult, error) {
	s := &stopping{Node: n, limit: limit}
	defer progress.WaitingOn(ctx, s.reason)()
	// The runtime finishes starting what the kubelet last asked for.
	for range 3 {
		containers, err := list(ctx, n)
		if err != nil || len(containers) == 0 {
			return s.StopResult, err
		}
		if err := s.stopAll(ctx, containers); err != nil {
			return s.StopResult, err
		}
	}
	return s.StopResult, errors.New("something keeps starting containers")
}

// RunHooks only runs the preStop hooks, for a runtime that ends with the kubelet.
func RunHooks(ctx context.Context, n node.Node, limit time.Time) (StopResult, error) {
	s := &stopping{Node: n, limit: limit}
	containers, err := list(ctx, n)
	var hooks sync.WaitGroup
	for _, c := range containers {
		s.GraceLeft = max(s.GraceLeft, c.grace())
		hooks.Go(func() { s.runHook(ctx, c, s.deadlineOf(c)) })
	}
	hooks.Wait()
	return s.StopResult, err
}

func (s *stopping) reason() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var pods []string
	for _, c := range s.pending {
		pods = append(pods, fmt.Sprintf("%s (%v)", c.pod(), c.grace()))
	}
	slices.Sort(pods)
	return "pods are still within their grace periods: " + strings.Join(slices.Compact(pods), ", ")
}

func (s *stopping) deadlineOf(c container) time.Time {
	return time.Now().Add(min(c.grace(), time.Until(s.limit)))
}

func (s *stopping) stopAll(ctx context.Context, containers []container) error {
	s.mu.Lock()
	s.pending = slices.Clone(containers)
	s.mu.Unlock()
	// Those without hooks share one command, since an SSH server allows only a few at a time.
	var plain []container
	var stops errgroup.Group // With no limit, since every grace period has begun.
	for _, c := range containers {
		if c.Annotations.PreStop == "" {
			plain = append(plain, c)
			continue
		}
		stops.Go(func() error {
			deadline := s.deadlineOf(c)
			s.runHook(ctx, c, deadline)
			return s.stop(ctx, []container{c}, func(container) time.Time { return deadline })
		})
	}
	return errors.Join(s.stop(ctx, plain, s.deadlineOf), stops.Wait())
}

func (s *stopping) stop(ctx context.Context, containers []container, deadline func(container) time.Time) error {
	if len(containers) == 0 {
		return nil
	}
	var args []string
	for _, c := range containers {
		left := max(time.Until(deadline(c)), min(minimumGrace, time.Until(s.limit)), 0)
		args = append(args, fmt.Sprintf("%s:%.0f", c.ID, left.Seconds()))
	}
	killed, err := stopContainersScript.Run(ctx, s, args...)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range containers {
		s.pending = slices.DeleteFunc(s.pending, func(other container) bool { return other.ID == c.ID })
		if strings.Contains(killed, c.ID) && !slices.Contains(s.Killed, c.pod()) {
			s.Killed = append(s.Killed, c.pod())
		}
	}
	return err
}

// Killing the pods' slice takes a tenth of the time that the runtime needs, where there is one with this name.
var stopSystemScript = node.ShellScript{Name: "containers-stop-system", Source: `
[ "$1" = false ] && systemctl kill --signal=KILL kubelet-kubepods.slice 2>/dev/null && exit 0
etcd=$(crictl ps --quiet --name '^etcd$' --label io.kubernetes.pod.namespace=kube-system)
crictl ps --quiet | grep -vxF "${etcd:-none}" | xargs -r crictl --timeout=1m stop --timeout=0
if [ -n "$etcd" ]; then crictl --timeout=1m stop --timeout=1 $etcd; fi`}

// StopSystemPods kills whatever still runs: the API server would wait for etcd, and etcd for the API server's watches.
// etcd has every write on disk. With moveLeader, etcd goes last, and has a second to transfer its leadership.
func StopSystemPods(ctx context.Context, n node.Node, moveLeader bool) error {
	_, err := stopSystemScript.Run(ctx, n, strconv.FormatBool(moveLeader))
	return err
}
