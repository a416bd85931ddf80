package progress

import (
	"context"
	"io"
	"sync/atomic"
)

// Transfer begins a wait for data. What is written to counter is its progress, and shows in its reason.
func Transfer(ctx context.Context, what string) (counter io.Writer, done func()) {
	t := &transfer{}
	t.wait, _ = ctx.Value(waitKey{}).(*wait)
	return t, WaitingOn(ctx, func() string { return what + ": " + humanSize(t.bytes.Load()) + " so far" })
}

type transfer struct {
	wait  *wait
	bytes atomic.Int64
}

func (t *transfer) Write(data []byte) (int, error) {
	t.bytes.Add(int64(len(data)))
	if t.wait != nil {
		t.wait.waits.Advance()
	}
	return len(data), nil
}
