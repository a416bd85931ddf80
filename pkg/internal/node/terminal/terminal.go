// Package terminal attaches the user's terminal to a command on a node.
package terminal

import (
	"cmp"
	"context"
	"os"
	"time"

	"golang.org/x/term"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

type size = node.TerminalSize

// Attach gives command a terminal if all of its streams are one. Keys then pass through
// unprocessed, Ctrl-C included, until release is called.
func Attach(ctx context.Context, command *node.Command) (release func(), err error) {
	var descriptors []int
	for _, stream := range []any{command.Stdin, command.Stdout, command.Stderr} {
		file, ok := stream.(*os.File)
		if !ok || !term.IsTerminal(int(file.Fd())) {
			return func() {}, nil
		}
		descriptors = append(descriptors, int(file.Fd()))
	}
	keyboard, screen := descriptors[0], descriptors[1]
	before, err := term.MakeRaw(keyboard)
	if err != nil {
		return nil, err
	}
	resized := make(chan size)
	command.Terminal = &node.Terminal{Type: cmp.Or(os.Getenv("TERM"), "xterm"), Size: sizeOf(screen), Resized: resized}
	ctx, cancel := context.WithCancel(ctx)
	go followSize(ctx, func() size { return sizeOf(screen) }, command.Terminal.Size, resized)
	return func() {
		cancel()
		_ = term.Restore(keyboard, before) // A terminal that is gone needs no restoring.
	}, nil
}

// followSize polls, because a library should not claim signals, and Windows has none for this.
func followSize(ctx context.Context, get func() size, last size, resized chan<- size) {
	wait.Until(func() {
		if now := get(); now != last {
			select {
			case resized <- now:
				last = now
			case <-ctx.Done():
			}
		}
	}, 200*time.Millisecond, ctx.Done())
}

func sizeOf(screen int) size {
	columns, rows, _ := term.GetSize(screen) // Zero leaves the size to the node.
	return size{Rows: uint(max(rows, 0)), Columns: uint(max(columns, 0))}
}
