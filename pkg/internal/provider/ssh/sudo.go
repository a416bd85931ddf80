package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/sshconn"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// sudoPasswordVariable stands in for a terminal.
const sudoPasswordVariable = "KINDLIKE_SUDO_PASSWORD"

// rootAccess is how a host's user becomes root. Its zero value is for root itself.
type rootAccess struct {
	sudo     bool
	password secret.Value
}

// findRootAccess goes by exit statuses alone, so the host's language does not matter.
func (h *remote) findRootAccess(ctx context.Context, client *sshconn.Client) (rootAccess, error) {
	user := client.User
	var stderr *transcript.Tail
	userID := func(access rootAccess) (string, error) {
		var output strings.Builder
		stderr = &transcript.Tail{}
		command := node.Command{Args: []string{"id", "-u"}, Stdout: &output, Stderr: stderr}
		err := runOn(ctx, client, access.elevate(command))
		return strings.TrimSpace(output.String()), err
	}
	id, err := userID(rootAccess{})
	switch _, ran := errors.AsType[node.ExitStatus](err); {
	case err != nil && !ran:
		return rootAccess{}, &sshconn.UnreachableError{Err: err}
	case err != nil:
		return rootAccess{}, fmt.Errorf("%s cannot run commands: %w%s", user, err, stderr.Quote())
	case id == "0":
		return rootAccess{}, nil
	}
	switch _, err := userID(rootAccess{sudo: true}); {
	case err == nil:
		return rootAccess{sudo: true}, nil
	case errors.Is(err, node.ExitStatus(127)):
		return rootAccess{}, fmt.Errorf("%s is not root, and sudo is not installed; install it, or log in as root", user)
	}
	works := func(password secret.Value) bool {
		_, err := userID(rootAccess{sudo: true, password: password})
		return err == nil
	}
	password := client.Password
	if password.Empty() || os.Getenv(sudoPasswordVariable) != "" || !works(password) {
		question := fmt.Sprintf("sudo password of %s@%s:", user, h)
		password, err = h.dialer.Secret("sudo "+user, sudoPasswordVariable, question, works)
		if err != nil {
			return rootAccess{}, fmt.Errorf("sudo for %s: %w", user, err)
		}
	}
	if !works(password) {
		return rootAccess{}, fmt.Errorf("sudo does not let %s in; "+
			"check the password, and that sudoers allows all commands without a terminal%s", user, stderr.Quote())
	}
	return rootAccess{sudo: true, password: password}, nil
}

// elevate keeps the password off the command line. With -k, sudo always reads it, so it never reaches the command.
func (r rootAccess) elevate(command node.Command) node.Command {
	sudo := func(flags ...string) []string {
		return slices.Concat([]string{"env", "LC_ALL=C", "sudo", "-k"}, flags, []string{"--"}, command.Args)
	}
	stdin := cmp.Or[io.Reader](command.Stdin, strings.NewReader(""))
	input := io.MultiReader(strings.NewReader(r.password.Reveal()+"\n"), stdin)
	switch {
	case !r.sudo:
	case r.password.Empty():
		command.Args = sudo("-n")
	case command.Terminal == nil:
		command.Args, command.Stdin = sudo("-S", "-p", ""), input
	default:
		// A terminal would echo a password that came before sudo had turned that off.
		// sudo ends the prompt's line once it has the password.
		screen := &afterMark{mark: "\n", to: command.Stdout}
		prompt := &afterMark{mark: terminalPrompt, found: make(chan struct{}), to: screen}
		command.Args, command.Stdin, command.Stdout = sudo("-p", terminalPrompt), heldInput{input, prompt.found}, prompt
	}
	return command
}

const terminalPrompt = "[kindlike-sudo]"

// heldInput blocks until released is closed.
type heldInput struct {
	input    io.Reader
	released <-chan struct{}
}

func (h heldInput) Read(p []byte) (int, error) {
	<-h.released
	return h.input.Read(p)
}
