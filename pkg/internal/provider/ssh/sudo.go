package ssh

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/sshconn"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// rootAccess is how a host's user becomes root. Its zero value is for root itself.
type rootAccess struct {
	sudo     bool
	password secret.Value
}

// findRootAccess goes by exit statuses alone, so the host's language does not matter.
func (h *Host) findRootAccess(ctx context.Context, client *sshconn.Client) (rootAccess, error) {
	var complaint *transcript.Tail
	userID := func(access rootAccess) (string, error) {
		var output strings.Builder
		complaint = &transcript.Tail{}
		err := runOn(ctx, client, access.elevate(node.Command{Args: []string{"id", "-u"}, Stdout: &output, Stderr: complaint}))
		return strings.TrimSpace(output.String()), err
	}
	id, err := userID(rootAccess{})
	if _, ran := errors.AsType[node.ExitStatus](err); err != nil && !ran {
		return rootAccess{}, &sshconn.UnreachableError{Err: err}
	}
	switch {
	case err != nil:
		return rootAccess{}, fmt.Errorf("%s cannot run commands: %w%s", client.User, err, complaint.Quote())
	case id == "0":
		return rootAccess{}, nil
	}
	if _, err = userID(rootAccess{sudo: true}); err == nil {
		return rootAccess{sudo: true}, nil
	} else if errors.Is(err, node.ExitStatus(127)) {
		return rootAccess{}, fmt.Errorf("%s is not root, and sudo is not installed; install it, or log in as root", client.User)
	}
	works := func(password secret.Value) bool {
		_, err := userID(rootAccess{sudo: true, password: password})
		return err == nil
	}
	password := client.Password
	if password.Empty() || sshconn.HasSudoPassword() || !works(password) {
		question := fmt.Sprintf("sudo password of %s@%s:", client.User, h)
		if password, err = h.dialer.Secret("sudo "+client.User, sshconn.SudoPasswordVariable, question, works); err != nil {
			return rootAccess{}, fmt.Errorf("sudo for %s: %w", client.User, err)
		}
	}
	if !works(password) {
		return rootAccess{}, fmt.Errorf("sudo does not let %s in; check the password, and that sudoers allows all commands without a terminal%s", client.User, complaint.Quote())
	}
	return rootAccess{sudo: true, password: password}, nil
}

// elevate keeps the password off the command line. With -k, sudo always reads it, so it never reaches the command.
func (r rootAccess) elevate(command node.Command) node.Command {
	sudo := func(flags ...string) []string {
		return slices.Concat([]string{"env", "LC_ALL=C", "sudo", "-k"}, flags, []string{"--"}, command.Args)
	}
	input := cmp.Or[io.Reader](command.Stdin, strings.NewReader(""))
	switch {
	case !r.sudo:
	case r.password.Empty():
		command.Args = sudo("-n")
	case command.Terminal == nil:
		command.Args, command.Stdin = sudo("-S", "-p", ""), io.MultiReader(strings.NewReader(r.password.Reveal()+"\n"), input)
	default:
		// A terminal would echo a password that came before sudo had turned that off.
		waiter := &promptWaiter{screen: command.Stdout, prompted: make(chan struct{}), input: io.MultiReader(strings.NewReader(r.password.Reveal()+"\n"), input)}
		command.Args, command.Stdin, command.Stdout = sudo("-p", terminalPrompt), waiter, waiter
	}
	return command
}

const terminalPrompt = "[kindlike-sudo]"

// promptWaiter holds input back, and hides output, until sudo has prompted.
type promptWaiter struct {
	screen   io.Writer
	input    io.Reader
	prompted chan struct{}
	once     sync.Once
	hidden   []byte
	passing  bool
}

func (w *promptWaiter) Read(p []byte) (int, error) {
	<-w.prompted
	return w.input.Read(p)
}

func (w *promptWaiter) Write(p []byte) (int, error) {
	if w.passing {
		return w.screen.Write(p)
	}
	w.hidden = append(w.hidden, p...)
	_, after, found := bytes.Cut(w.hidden, []byte(terminalPrompt))
	if found {
		w.once.Do(func() { close(w.prompted) })
		// sudo ends the prompt's line once it has the password.
		if _, rest, ended := bytes.Cut(after, []byte("\n")); ended {
			w.passing = true
			_, err := w.screen.Write(rest)
			return len(p), err
		}
	}
	return len(p), nil
}
