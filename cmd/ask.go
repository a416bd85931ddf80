package cmd

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/term"

	"github.com/kindlike/kindlike/internal/interruptible"
	"github.com/kindlike/kindlike/pkg/cluster"
)

// terminalPath is the user's keyboard and screen, also while standard input is a config.
const terminalPath = "/dev/tty"

func (a *app) onTerminal() bool { return isTerminal(a.stderr) }

func isTerminal(w io.Writer) bool {
	screen, ok := w.(*os.File)
	return ok && term.IsTerminal(int(screen.Fd()))
}

// ask puts one question at a time, since a pause of the display excludes all others.
func (a *app) ask(ctx context.Context, question string, secret bool) (answer string, err error) {
	a.display.Pause(func() { answer, err = askOnTerminal(ctx, question, secret) })
	return answer, err
}

func askOnTerminal(ctx context.Context, question string, secret bool) (string, error) {
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	terminal, err := os.OpenFile(terminalPath, os.O_RDWR, 0)
	if err != nil {
		return "", fmt.Errorf("cannot ask %q: %w", question, err)
	}
	defer terminal.Close()
	descriptor := int(terminal.Fd())
	before, err := term.GetState(descriptor)
	if err != nil {
		return "", err
	}
	_, _ = fmt.Fprint(terminal, question, " ")
	answer, err := interruptible.Get(ctx, func() (string, error) {
		if secret {
			typed, err := term.ReadPassword(descriptor)
			return string(typed), err
		}
		line, err := bufio.NewReader(terminal).ReadString('\n')
		return strings.TrimSpace(line), err
	})
	if secret || err != nil {
		_, _ = fmt.Fprintln(terminal)
	}
	// Ctrl-C must not leave the echo off.
	return answer, errors.Join(err, term.Restore(descriptor, before))
}

// takeTurn returns a manager that keeps the terminal from its first question until done is called.
// That way the questions about one cluster stay together.
func takeTurn(shared cluster.Manager, terminal *sync.Mutex) (_ *cluster.Manager, done func()) {
	var first sync.Once
	release := func() {}
	if ask := shared.Ask; ask != nil {
		shared.Ask = func(question string, secret bool) (string, error) {
			first.Do(func() {
				terminal.Lock()
				release = terminal.Unlock
			})
			return ask(question, secret)
		}
	}
	return &shared, func() {
		first.Do(func() {}) // A late question must not take the terminal for good.
		release()
	}
}

// confirming is confirm for the nodes and volumes that a change turns out to touch.
func (a *app) confirming(ctx context.Context, name string) func([]string, []cluster.PlannedVolume) error {
	return func(nodes []string, volumes []cluster.PlannedVolume) error {
		return a.confirm(ctx, name, strings.Join(nodes, ", "), volumes...)
	}
}

// confirm asks before anything is removed from the user's own machines.
func (a *app) confirm(ctx context.Context, name, from string, volumes ...cluster.PlannedVolume) error {
	if asks, err := a.needsConsent(name); err != nil || !asks {
		return err
	}
	if len(volumes) > 0 {
		a.display.Notef("%s", strings.TrimSpace(describeVolumes(volumes)))
	}
	return a.askConsent(ctx, consent{
		cluster:  name,
		question: fmt.Sprintf("Remove the cluster %q and its data from %s?", name, from),
		action:   "remove Kubernetes and its data from " + from,
		declined: "nothing was removed",
	})
}

// needsConsent is true for a cluster on hosts, without --yes. Containers go without asking, as in kind.
func (a *app) needsConsent(clusterName string) (bool, error) {
	capabilities, err := a.capabilitiesOf(clusterName)
	return !a.yes && !capabilities.ProvisionsMachines, err
}

// consent has the words for one question: the action is what --yes would allow, and declined is the error for a no.
// The reason for asking is that the cluster is on hosts, unless another is given.
type consent struct{ cluster, reason, question, action, declined string }

func (a *app) askConsent(ctx context.Context, c consent) error {
	if !a.onTerminal() {
		return fmt.Errorf("cluster %q %s, and there is no terminal to ask on; pass --yes to %s",
			c.cluster, cmp.Or(c.reason, "is on hosts"), c.action)
	}
	answer, err := a.ask(ctx, c.question+" [yes/no]", false)
	if err == nil && !slices.Contains([]string{"y", "yes"}, strings.ToLower(answer)) {
		err = errors.New(c.declined)
	}
	return err
}

func (a *app) capabilitiesOf(clusterName string) (cluster.Capabilities, error) {
	provider, err := a.manager.ProviderOf(clusterName)
	if err != nil {
		return cluster.Capabilities{}, err
	}
	return cluster.CapabilitiesOf(provider)
}
