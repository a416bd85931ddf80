package cmd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

// terminalPath is the user's keyboard and screen, also while standard input is a config.
const terminalPath = "/dev/tty"

func (a *app) onTerminal() bool {
	screen, ok := a.stderr.(*os.File)
	return ok && term.IsTerminal(int(screen.Fd()))
}

func (a *app) ask(ctx context.Context, question string, secret bool) (answer string, err error) {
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
	type reply struct {
		text string
		err  error
	}
	replied := make(chan reply, 1)
	a.display.Pause(func() {
		_, _ = fmt.Fprint(terminal, question, " ")
		go func() {
			if secret {
				typed, err := term.ReadPassword(descriptor)
				_, _ = fmt.Fprintln(terminal)
				replied <- reply{string(typed), err}
				return
			}
			line, err := bufio.NewReader(terminal).ReadString('\n')
			replied <- reply{strings.TrimSpace(line), err}
		}()
		select {
		case got := <-replied:
			answer, err = got.text, got.err
		case <-ctx.Done():
			// Ctrl-C must not leave the echo off.
			err = errors.Join(context.Cause(ctx), term.Restore(descriptor, before))
			_, _ = fmt.Fprintln(terminal)
		}
	})
	return answer, err
}

func addRemovalFlags(c *cobra.Command, forget *bool) (yes *bool) {
	c.Flags().BoolVar(forget, "forget", false, "drop hosts that cannot be reached, and leave them as they are")
	return c.Flags().BoolP("yes", "y", false, "do not ask before removing Kubernetes from hosts")
}

func addDiscardFlag(c *cobra.Command, discard *bool) {
	c.Flags().BoolVar(discard, "discard-volumes", false, "remove nodes although some of their volumes cannot be saved; the others still move")
}

// confirming is confirm for the nodes and volumes that a change turns out to touch.
func (a *app) confirming(ctx context.Context, name string, yes bool) func([]string, []cluster.PlannedVolume) error {
	return func(nodes []string, volumes []cluster.PlannedVolume) error {
		return a.confirm(ctx, name, yes, strings.Join(nodes, ", "), volumes...)
	}
}

// confirm asks before anything is removed from real hosts. Containers go without asking, as in kind.
func (a *app) confirm(ctx context.Context, name string, yes bool, from string, volumes ...cluster.PlannedVolume) error {
	provider, err := a.manager.ProviderOf(name)
	if err != nil || yes || provider != config.SSHProvider {
		return err
	}
	if len(volumes) > 0 {
		a.display.Notef("%s", strings.TrimSpace(describeVolumes(volumes)))
	}
	if !a.onTerminal() {
		return fmt.Errorf("cluster %q is on hosts, and there is no terminal to ask on; pass --yes to remove Kubernetes and its data from %s", name, from)
	}
	answer, err := a.ask(ctx, fmt.Sprintf("Remove the cluster %q and its data from %s? [yes/no]", name, from), false)
	if err == nil && !slices.Contains([]string{"y", "yes"}, strings.ToLower(answer)) {
		err = errors.New("nothing was removed")
	}
	return err
}
