package node

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
)

// talker prints data and a message, and fails.
type talker struct{ Absent }

func (talker) Run(_ context.Context, command Command) error {
	if command.Stdout != nil {
		_, _ = io.WriteString(command.Stdout, "on-stdout\n")
	}
	_, _ = io.WriteString(command.Stderr, "on-stderr\n")
	return ExitStatus(1)
}

// loggedTalker hides the logging node inside another type, as callers do.
func loggedTalker() (Node, *strings.Builder) {
	log := &strings.Builder{}
	handler := slog.NewTextHandler(log, &slog.HandlerOptions{Level: LevelOutput})
	return struct{ Node }{Logged(talker{"a"}, slog.New(handler))}, log
}

func TestCapturedOutputReachesNoLogAndNoError(t *testing.T) {
	ctx := t.Context()
	for name, capture := range map[string]func(Node) error{
		"Run": func(n Node) error {
			return n.Run(ctx, Command{Args: []string{"cat"}, Stdin: strings.NewReader("on-stdin"), Stdout: io.Discard})
		},
		"Output":    func(n Node) error { _, err := Output(ctx, n, "cat"); return err },
		"Script":    func(n Node) error { _, err := Script(ctx, n, "cat"); return err },
		"ReadFiles": func(n Node) error { _, err := ReadFiles(ctx, n, "/", "key"); return err },
		"Relay":     func(n Node) error { _, err := Relay(ctx, n, "tcp", "a:1"); return err },
	} {
		n, log := loggedTalker()
		shown := fmt.Sprint(capture(n)) + log.String()
		if strings.Contains(shown, "on-stdout") || strings.Contains(shown, "on-stdin") {
			t.Errorf("%s shows data: %s", name, shown)
		}
		if !strings.Contains(log.String(), "on-stderr") {
			t.Errorf("%s does not log the message: %s", name, log)
		}
	}
}

func TestExecShowsAllThatItsCommandPrints(t *testing.T) {
	n, log := loggedTalker()
	err := Exec(t.Context(), n, "kubeadm")
	for _, shown := range []string{fmt.Sprint(err), log.String()} {
		if !strings.Contains(shown, "on-stdout") || !strings.Contains(shown, "on-stderr") {
			t.Errorf("got %s", shown)
		}
	}
}
