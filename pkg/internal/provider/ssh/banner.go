package ssh

import (
	"bytes"
	"io"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// outputMark comes between what the user's start-up files print and what a command does.
const outputMark = "[kindlike-output]"

// longestBanner is how much is kept, to show if the command never starts.
const longestBanner = 4 << 10

// withoutBanner drops what the login shell prints before the command. Call ended after it.
func withoutBanner(command node.Command) (_ node.Command, ended func()) {
	// A terminal has one stream for both.
	script := `printf %s "$0"; exec "$@"`
	if command.Terminal == nil {
		script = `printf %s "$0" >&2; ` + script
	}
	messages := command.Stderr
	stdout := &afterMark{mark: outputMark, to: command.Stdout}
	stderr := &afterMark{mark: outputMark, to: command.Stderr}
	command.Args = slices.Concat([]string{"sh", "-c", script, outputMark}, command.Args)
	command.Stdout, command.Stderr = stdout, stderr
	return command, func() {
		// A shell that runs no commands, such as nologin, has said why.
		if messages != nil && !stdout.passing && !stderr.passing {
			_, _ = messages.Write(append(stdout.held, stderr.held...))
		}
	}
}

// afterMark passes on what follows the first mark, and then closes found, if that is set.
type afterMark struct {
	mark    string
	found   chan struct{}
	to      io.Writer
	held    []byte
	passing bool
}

func (w *afterMark) Write(p []byte) (int, error) {
	output := p
	if !w.passing {
		w.held = append(w.held, p...)
		_, output, w.passing = bytes.Cut(w.held, []byte(w.mark))
		w.held = w.held[max(0, len(w.held)-longestBanner):]
		if w.passing && w.found != nil {
			close(w.found)
		}
	}
	if w.to == nil || len(output) == 0 {
		return len(p), nil
	}
	_, err := w.to.Write(output)
	return len(p), err
}
