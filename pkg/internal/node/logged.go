package node

import (
	"context"
	"log/slog"
	"time"

	"github.com/alessio/shellescape"

	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// LevelOutput is the log level at which the messages of commands appear.
const LevelOutput = slog.LevelDebug - 4

// Logged returns n with its commands logged at debug level, and their messages at [LevelOutput].
// Data, as [Command] defines it, is never logged.
func Logged(n Node, log *slog.Logger) Node {
	return logged{Node: n, log: log.With("node", n.Name())}
}

type logged struct {
	Node
	log *slog.Logger
}

func (n logged) Run(ctx context.Context, command Command) error {
	var output transcript.Tail
	command.Stderr = output.Tee(command.Stderr)
	if command.stdoutIsMessages {
		command.Stdout = output.Tee(command.Stdout)
	}
	began := time.Now()
	err := n.Node.Run(ctx, command)
	took := time.Since(began).Round(time.Millisecond)
	n.log.DebugContext(ctx, "ran "+shellescape.QuoteCommand(command.Args), "took", took)
	if n.log.Enabled(ctx, LevelOutput) && output.String() != "" {
		n.log.Log(ctx, LevelOutput, output.String())
	}
	return err
}
