// Package cmd is kindlike's command line: flags in, a call to package cluster, output out.
// Go programs should use that package instead.
package cmd

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/cmd/internal/display"
	"github.com/kindlike/kindlike/pkg/cluster"
)

// app is what all commands share. Standard output is for data only; the rest goes to the display.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// asKind is set when the binary is called by kind's name.
	asKind bool

	// These are the flags that many commands have.
	name                                           string
	verbosity                                      int
	quiet, acceptNewHostKeys, timings, dryRun, yes bool

	// working is set once the manager has reported anything. From then on, there may be something to undo.
	working atomic.Bool

	display *display.Display
	manager *cluster.Manager
}

// Main runs the command in os.Args, and returns the exit status.
func Main() int {
	ctx, interrupt := context.WithCancelCause(context.Background())
	defer interrupt(nil)
	signals := make(chan os.Signal, 1)
	for _, ending := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP} {
		// nohup ignores SIGHUP on purpose, and asking for it would undo that.
		if ending != syscall.SIGHUP || !signal.Ignored(ending) {
			signal.Notify(signals, ending)
		}
	}
	go func() {
		<-signals
		// A second Ctrl-C ends the process without waiting for it to clean up.
		signal.Reset(os.Interrupt)
		interrupt(errors.New("interrupted"))
	}()
	asKind := strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe") == "kind"
	return (&app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, asKind: asKind}).run(ctx, os.Args[1:])
}

// beginChange returns the time. It also keeps a reader of our output that goes away,
// such as head, from leaving the change half made.
func beginChange() time.Time {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return time.Now()
}

func (a *app) run(ctx context.Context, args []string) int {
	err := a.execute(ctx, args)
	if exit, ok := errors.AsType[*cluster.ExitError](err); ok {
		return exit.Code
	}
	if err == nil {
		return 0
	}
	if !a.quiet {
		display.PrintError(a.stderr, err)
	}
	return 1
}

// stuckAfter is how long a command that has not begun its work gets to heed Ctrl-C.
const stuckAfter = 5 * time.Second

// execute gives up on a command that is stuck at its start, as on a file that turns out to be a silent pipe.
func (a *app) execute(ctx context.Context, args []string) error {
	root := a.root()
	args = allowBareVerbosity(args)
	if err := checkCommand(root, args); err != nil {
		return err
	}
	root.SetArgs(args)
	done := make(chan error, 1)
	go func() {
		err := root.ExecuteContext(ctx)
		if a.display != nil {
			a.display.Close()
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(stuckAfter):
	}
	if !a.working.Load() {
		return context.Cause(ctx)
	}
	return <-done
}

func (a *app) root() *cobra.Command {
	name, number := a.identity()
	root := group(name, "Make Kubernetes test clusters in containers, or on hosts over SSH",
		group("build", "Build a node image or an offline bundle", a.buildNodeImage(), a.buildBundle()),
		group("create", "Create a cluster or a snapshot, or add nodes to a cluster",
			a.createCluster(), a.createNode(), a.createSnapshot()),
		group("delete", "Delete clusters, nodes, snapshots or a local registry",
			a.deleteCluster(), a.deleteClusters(), a.deleteNode(), a.deleteRegistry(), a.deleteSnapshot()),
		group("export", "Export a cluster's kubeconfig or logs, or a snapshot",
			a.exportKubeconfig(), a.exportLogs(), a.exportSnapshot()),
		group("forward", "Forward local ports to Services, pods, workloads and node ports",
			a.forwardAdd(), a.forwardList(), a.forwardRemove()),
		group("get", "List clusters, nodes, snapshots or local registries, or print a kubeconfig",
			a.getClusters(), a.getNodes(), a.getRegistries(), a.getSnapshots(), a.getKubeconfig()),
		group("load", "Load container images into a cluster's nodes", a.loadDockerImage(), a.loadImageArchive()),
		group("recover", "Bring back a cluster that has lost etcd's quorum", a.recoverCluster()),
		group("renew", "Renew a cluster's certificates", a.renewCerts()),
		group("reset", "Reset a cluster, which is faster than creating a new one", a.resetCluster()),
		group("start", "Start a stopped cluster or node", a.startCluster(), a.startNode()),
		group("stop", "Stop a cluster or node, and keep its data", a.stopCluster(), a.stopNode()),
		group("upgrade", "Upgrade a cluster's Kubernetes in place", a.upgradeCluster()),
		a.apply(), a.doctor(), a.exec(), a.fault(), a.prune(), a.status(), a.tunnel(), a.version(),
	)
	root.Example = `
		# Create a cluster with one node
		kindlike create cluster
		# List clusters, with their versions and states
		kindlike get clusters -o wide
		# Discard everything that was made in the cluster
		kindlike reset cluster
		# Delete the cluster
		kindlike delete cluster`
	root.Version = number
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetFlagErrorFunc(explainFlagError)
	flags := root.PersistentFlags()
	flags.BoolVarP(&a.quiet, "quiet", "q", false, "print nothing on standard error, not even errors")
	flags.IntVarP(&a.verbosity, "verbosity", "v", 0,
		"how much to log: 1 adds each step's time, 2 the commands run on nodes, 3 their output")
	flags.BoolVar(&a.acceptNewHostKeys, "accept-new-host-keys", false,
		"trust the SSH key of a host that is not in known_hosts")
	root.PersistentPreRun = func(c *cobra.Command, _ []string) { a.startDisplay(c.Context()) }
	addCompletionCommand(root)
	formatHelp(root)
	return root
}

func (a *app) startDisplay(ctx context.Context) {
	out := a.stderr
	if a.quiet {
		out = io.Discard
	}
	a.display = display.New(out)
	a.manager = &cluster.Manager{AcceptNewHostKeys: a.acceptNewHostKeys, Progress: func(e cluster.Event) {
		if e.Kind != cluster.Waiting {
			a.working.Store(true)
		}
		a.display.Show(e)
	}}
	if a.onTerminal() {
		a.manager.Ask = func(question string, secret bool) (string, error) { return a.ask(ctx, question, secret) }
	}
	if a.timings {
		began := time.Now()
		a.manager.Timings = func(timings []cluster.Timing) { a.display.Notef("%s", display.Waterfall(began, timings)) }
	}
	if a.verbosity > 0 {
		a.manager.Logger = a.display.Logger(slog.LevelInfo - slog.Level(4*(a.verbosity-1)))
	}
}
