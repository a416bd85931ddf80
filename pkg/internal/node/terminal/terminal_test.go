package terminal

import (
	"context"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

func TestACommandWhoseStreamsAreFilesGetsNoTerminal(t *testing.T) {
	file, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	command := node.Command{Stdin: file, Stdout: file, Stderr: file}
	release, err := Attach(t.Context(), &command)
	if err != nil || command.Terminal != nil {
		t.Fatalf("got %+v, %v", command.Terminal, err)
	}
	release()
}

func TestOnlyChangesOfSizeAreSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var rows atomic.Uint32
		resized := make(chan size, 10)
		go followSize(ctx, func() size { return size{Rows: uint(rows.Load())} }, size{}, resized)
		time.Sleep(time.Second)
		rows.Store(40)
		time.Sleep(time.Second)
		if sent := len(resized); sent != 1 || (<-resized).Rows != 40 {
			t.Errorf("%d sizes were sent, or a wrong one", sent)
		}
	})
}
