package lifecycle_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/session"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/simulation"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

const clusterName = "c"

// Some commands refresh the credentials in whichever kubeconfig kubectl would read.
func TestMain(m *testing.M) {
	if err := os.Setenv("KUBECONFIG", os.DevNull); err != nil {
		panic(err)
	}
	m.Run()
}

// user runs commands on a simulated cluster. A command is written as on the command line, but a config is a
// list such as "cp1 w1:a", where "a" is the value of the label tier: "apply cp1 w1:a --prune".
// The word "v1beta2" adds a kubeadm patch for that format, an absolute path adds a manifest, "+Gate" adds a feature
// gate, a word with a "/" is the pod subnet, and a word such as "1.35" is the version. "registry" adds one.
// Other commands take the values of their flags as plain words.
type user struct {
	*simulation.World
	t       *testing.T
	seed    uint64
	timeout time.Duration
	// file is the config that was last applied.
	file string
	// snapshots is where those are kept. Its clones share it.
	snapshots snapshot.Store
	// confirm, if set, answers a recovery's question.
	confirm func(lifecycle.Recovery) error
	// confirmRemoval, if set, answers the question before nodes are removed.
	confirmRemoval func([]string, []lifecycle.VolumeChange) error
	// kubeconfig is the file that a renewal refreshes.
	kubeconfig string
	// history is what to show when a check fails.
	history []string
}

func newUser(t *testing.T, kind simulation.Kind, file string, workloads ...simulation.Workload) *user {
	t.Helper()
	u := &user{World: simulation.New(clusterName, kind), t: t, timeout: time.Minute}
	u.note("%+v", kind)
	if file != "" {
		u.must("apply " + file)
	}
	for _, workload := range workloads {
		u.Deploy(workload)
		u.note("deploy %s", workload)
	}
	return u
}

func (u *user) clone() *user {
	c := *u
	c.World, c.history = u.Clone(), slices.Clone(u.history)
	return &c
}

func (u *user) note(format string, args ...any) {
	u.history = append(u.history, fmt.Sprintf(format, args...))
}

func (u *user) check(err error) {
	u.t.Helper()
	if err != nil {
		u.t.Fatalf("%v\nafter:\n  %s", err, strings.Join(u.history, "\n  "))
	}
}

func (u *user) expect(holds bool, format string, args ...any) {
	u.t.Helper()
	if !holds {
		u.check(fmt.Errorf(format, args...))
	}
}

// result is a finished command.
type result struct {
	*simulation.Session
	err   error
	notes string
	// reasons are those shown for waits.
	reasons string
	done    lifecycle.Result
	preview lifecycle.Preview
	// steps has the title and the node of each step that ran, or in a dry run, that would.
	steps []string
}

func (u *user) must(command string) result {
	u.t.Helper()
	r := u.run(command)
	u.check(r.err)
	return r
}

// refused checks that a command fails with some words, and changes nothing.
func (u *user) refused(command string, words ...string) {
	u.t.Helper()
	r := u.run(command)
	u.expectError(r, words...)
	u.expectUnchanged(r)
}

func (u *user) expectUnchanged(r result) {
	u.t.Helper()
	for _, call := range r.Calls {
		u.expect(!call.Changes, "it changed something: %s", call.What)
	}
}

func (u *user) run(command string) result {
	u.t.Helper()
	return u.runWith(command, simulation.Fault{})
}

// interrupt runs a command, and has it go wrong at its first call that has some words.
func (u *user) interrupt(command string, mode simulation.Mode, words string) result {
	u.t.Helper()
	calls := u.clone().run(command).Calls
	i := slices.IndexFunc(calls, func(call simulation.Call) bool { return strings.Contains(call.What, words) })
	u.expect(i >= 0, "%q makes no call with %q", command, words)
	r := u.runWith(command, simulation.Fault{Call: calls[i], Mode: mode})
	u.expect(r.err != nil, "it did not fail")
	return r
}

func (u *user) runWith(command string, fault simulation.Fault) (r result) {
	u.t.Helper()
	connection, ctx := u.Connect(u.t.Context(), u.seed, fault)
	defer connection.Close()
	var mu sync.Mutex
	var titles []string
	s := &session.Session{
		Name: clusterName, Timeout: u.timeout, DryRun: strings.Contains(command, "--dry-run"),
		Log: slog.New(slog.DiscardHandler),
		Report: func(e progress.Event) {
			mu.Lock()
			defer mu.Unlock()
			if e.Kind == progress.Waited {
				r.reasons += e.Detail + "\n"
			}
			if e.Kind == progress.Noted {
				r.notes += e.Text + "\n"
			} else {
				titles = append(titles, e.Text)
			}
		},
	}
	c := lifecycle.Open(s, connection.Backend(), provider.Options{}, connection.NewDriver)
	r.done, r.err = u.execute(ctx, c, command)
	c.Close()
	r.Session, r.steps, r.preview = connection, stepsOf(s, titles), c.Preview
	if fault.Mode != "" {
		command += fmt.Sprintf(", %s at %q #%d", fault.Mode, fault.Call.What, fault.Call.Repeat)
	}
	u.note("%s: %v", command, r.err)
	u.check(u.CheckSafe())
	return r
}

func (u *user) execute(ctx context.Context, c *lifecycle.Cluster, command string) (none lifecycle.Result, err error) {
	words := slices.DeleteFunc(strings.Fields(command), func(word string) bool { return strings.HasPrefix(word, "--") })
	verb, names := strings.Join(words[:min(2, len(words))], " "), words[min(2, len(words)):]
	options := lifecycle.ApplyOptions{DiscardVolumes: strings.Contains(command, "--discard-volumes")}
	options.Confirm, options.Forget = u.confirmRemoval, strings.Contains(command, "--forget")
	options.Upgrade.Snapshots = u.snapshotStore()
	if options.DiscardVolumes && !c.DryRun {
		u.AllowLoss()
	}
	switch {
	case words[0] == "apply":
		u.file = cmp.Or(strings.Join(words[1:], " "), u.file)
		options.Goal = planner.Goal{Config: configOf(u.file), Prune: strings.Contains(command, "--prune")}
		options.Upgrade.Version, _ = kubeversion.Parse(options.Config.KubernetesVersion)
	case verb == "create cluster":
		options.Config, options.MustBeNew = configOf(u.file), true
		options.From = u.open(names)
	case verb == "create node":
		options.Add = []config.Node{{Role: config.Role(append(names, "worker")[0])}}
	case verb == "delete node":
		options.Remove = names
	case verb == "delete cluster":
		u.Abandon()
		_, err = c.Delete(ctx, os.DevNull)
		return none, err
	case verb == "create snapshot":
		return none, u.createSnapshot(ctx, c, names[0])
	case verb == "reset cluster":
		return none, u.reset(ctx, c, names, strings.Contains(command, "--keep-pods"))
	case words[0] == "stop":
		return none, c.Stop(ctx, names, strings.Contains(command, "--kill"))
	case words[0] == "start":
		return none, c.Start(ctx, names)
	case verb == "kubectl delete":
		u.DropObstacles()
		return none, nil
	case verb == "status":
		status, err := c.Status(ctx, os.DevNull)
		if len(status.Problems) > 0 {
			err = errors.New(strings.Join(status.Problems, "\n"))
		}
		return none, err
	default:
		return u.maintain(ctx, c, verb, names)
	}
	return c.Apply(ctx, options)
}

func stepsOf(s *session.Session, titles []string) (all []string) {
	for _, span := range s.Timeline.Spans() {
		if slices.Contains(titles, span.Title) {
			all = append(all, span.Title+": "+span.Node)
		}
	}
	for _, step := range slices.Concat(s.Listed...) {
		if step.Do != nil || step.Node != "" {
			all = append(all, step.Title+": "+step.Node)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func configOf(file string) *config.Cluster {
	desired := &config.Cluster{Name: clusterName}
	for word := range strings.FieldsSeq(file) {
		if word == "v1beta2" {
			desired.KubeadmConfigPatches = []string{"apiVersion: kubeadm.k8s.io/v1beta2\nkind: ClusterConfiguration"}
			continue
		}
		if word == "registry" {
			desired.RegistryPort = 5001
			continue
		}
		if gate, isGate := strings.CutPrefix(word, "+"); isGate {
			desired.FeatureGates = map[string]bool{gate: true}
			continue
		}
		if strings.HasPrefix(word, "1.") {
			desired.KubernetesVersion = word
			continue
		}
		if filepath.IsAbs(word) {
			desired.Manifests = append(desired.Manifests, word)
			continue
		}
		if strings.Contains(word, "/") {
			desired.Networking.PodSubnet = word
			continue
		}
		name, tier, labelled := strings.Cut(word, ":")
		n := config.Node{Name: name, Role: config.Worker}
		if strings.HasPrefix(name, "cp") {
			n.Role = config.ControlPlane
		}
		if labelled {
			n.Labels = map[string]string{"tier": tier}
		}
		desired.Nodes = append(desired.Nodes, n)
	}
	return desired.WithDefaults()
}

var quotedCommand = regexp.MustCompile(`'kindlike ([^']+)'`)

// advice returns the commands that an error tells the user to run, except those that only look.
func advice(command string, err error) (commands []string) {
	text := err.Error()
	if strings.Contains(text, "--discard-volumes") {
		commands = append(commands, command+" --discard-volumes")
	}
	if strings.Contains(text, "disruption budget") || strings.Contains(text, "DaemonSet") {
		commands = append(commands, "kubectl delete budgets daemonsets")
	}
	if strings.Contains(text, "the command again") {
		commands = append(commands, command)
	}
	// Only the user knows whether that condition holds.
	text = strings.ReplaceAll(text, "are lost for good, run 'kindlike recover", "")
	for _, found := range quotedCommand.FindAllStringSubmatch(text, -1) {
		advised := strings.NewReplacer(" --name "+clusterName, "", "--role ", "", "--kubernetes-version ", "", ",", " ").
			Replace(found[1])
		onlyReads := slices.Contains([]string{"status", "get", "exec"}, strings.Fields(advised)[0])
		if !onlyReads && !slices.Contains(commands, advised) {
			commands = append(commands, advised)
		}
	}
	return commands
}

// finish runs a command, and follows errors' advice until it has succeeded.
// It does not delete a cluster that could be saved.
func (u *user) finish(command string, depth int) bool {
	u.t.Helper()
	err := u.run(command).err
	if err == nil || errors.Is(err, planner.ErrNotFound) {
		return true
	}
	for _, advised := range advice(command, err) {
		if depth == 0 || advised == command || (advised == "delete cluster" && u.Recoverable()) {
			continue
		}
		next := u.clone()
		finishes := strings.HasPrefix(advised, command) || advised == "delete cluster"
		if next.finish(advised, depth-1) && (finishes || next.finish(command, depth-1)) {
			*u = *next
			return true
		}
	}
	return false
}

func (u *user) mustFinish(command string) {
	u.t.Helper()
	u.expect(u.finish(command, 4), "%q ends in a dead end", command)
}
