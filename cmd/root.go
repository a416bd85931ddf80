// Package cmd is kindlike's command line: flags in, a call to package cluster, output out.
// Go programs should use that package instead.
package cmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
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
	// asKind is set when the program is called by kind's name.
	asKind            bool
	quiet             bool
	verbosity         int
	acceptNewHostKeys bool
	timings           bool
	// timeout is that of a command with the flag.
	timeout time.Duration

	// ctx ends at Ctrl-C.
	ctx context.Context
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
		// A second Ctrl-C ends the program without waiting for it to clean up.
		signal.Reset(os.Interrupt)
		interrupt(errors.New("interrupted"))
	}()
	return (&app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, asKind: strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe") == "kind"}).run(ctx, os.Args[1:])
}

// outliveReader keeps a reader of our output that goes away, such as head, from leaving a change half made.
func outliveReader() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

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
	a.ctx = ctx
	root := a.root()
	root.SetArgs(allowBareVerbosity(args))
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
		group("build", "Build a node image, or a bundle", a.buildNodeImage(), a.buildBundle()),
		group("create", "Create a cluster, or add nodes to one", a.createCluster(), a.createNode()),
		group("delete", "Delete clusters, nodes or a registry", a.deleteCluster(), a.deleteClusters(), a.deleteNode(), a.deleteRegistry()),
		group("export", "Export a kubeconfig, or logs", a.exportKubeconfig(), a.exportLogs()),
		group("forward", "Reach Services and node ports on loopback", a.forwardAdd(), a.forwardList(), a.forwardRemove()),
		group("get", "List clusters, nodes or registries, or print a kubeconfig", a.getClusters(), a.getNodes(), a.getRegistries(), a.getKubeconfig()),
		group("load", "Load images into nodes", a.loadDockerImage(), a.loadImageArchive()),
		group("start", "Start a stopped cluster or node", a.startCluster(), a.startNode()),
		group("stop", "Stop a cluster or node, and keep its data", a.stopCluster(), a.stopNode()),
		a.apply(), a.doctor(), a.exec(), a.prune(), a.status(), a.tunnel(), a.version(),
	)
	root.Version = number
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.PersistentFlags().BoolVarP(&a.quiet, "quiet", "q", false, "print nothing on standard error, not even errors")
	root.PersistentFlags().IntVarP(&a.verbosity, "verbosity", "v", 0, "1 adds each step's time, 2 the commands run on nodes, 3 their output")
	root.PersistentFlags().BoolVar(&a.acceptNewHostKeys, "accept-new-host-keys", false, "trust the SSH key of a host that is not in known_hosts")
	root.PersistentPreRun = func(c *cobra.Command, _ []string) {
		a.timeout, _ = c.Flags().GetDuration("timeout") // Not every command has it.
		a.startDisplay(c.Context())
	}
	root.SetFlagErrorFunc(func(c *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, c.CommandPath())
	})
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		requireSubcommand(completion)
	}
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
	if began := time.Now(); a.timings {
		a.manager.Timings = func(timings []cluster.Timing) { a.display.Notef("%s", display.Waterfall(began, timings)) }
	}
	if a.verbosity > 0 {
		a.manager.Logger = a.display.Logger(slog.LevelInfo - slog.Level(4*(a.verbosity-1)))
	}
}

func group(name, summary string, commands ...*cobra.Command) *cobra.Command {
	c := &cobra.Command{Use: name, Short: summary}
	c.AddCommand(commands...)
	requireSubcommand(c)
	return c
}

// requireSubcommand makes a bare or misspelt command fail, where cobra would exit 0.
func requireSubcommand(c *cobra.Command) {
	c.Args, c.SuggestionsMinimumDistance = cobra.ArbitraryArgs, 2
	c.RunE = func(c *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.Join(c.Help(), fmt.Errorf("'%s' needs a subcommand", c.CommandPath()))
		}
		advice := fmt.Sprintf("see '%s --help'", c.CommandPath())
		if near := c.SuggestionsFor(args[0]); len(near) > 0 {
			advice = fmt.Sprintf("did you mean %q?", near[0])
		}
		return fmt.Errorf("unknown command %q for '%s'; %s", args[0], c.CommandPath(), advice)
	}
}

// allowBareVerbosity reads a "-v" with no number as "-v 1". pflag can give a flag
// a default value or let it take the next argument, but not both.
func allowBareVerbosity(args []string) []string {
	args = append([]string{}, args...)
	for i, arg := range args {
		if arg == "--" {
			break
		}
		if _, err := strconv.Atoi(strings.Join(args[i+1:min(i+2, len(args))], "")); arg == "-v" && err != nil {
			args[i] = "-v=1"
		}
	}
	return args
}
