package lifecycle

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// freezeScript pauses containers for as long as its client is there. One that has ended meanwhile writes nothing.
var freezeScript = node.ShellScript{Name: "containers-freeze", Source: `exec bash -c '
export CONTAINERD_NAMESPACE=k8s.io
each() { for id in "${@:2}"; do ctr tasks "$1" "$id" >/dev/null 2>&1 & done; wait; }
trap "each resume $*" EXIT
trap exit HUP TERM PIPE
each pause "$@"
running=$(ctr tasks list | grep -w RUNNING)
for id; do case $running in *$id*) echo "container $id cannot be paused" >&2; exit 1; esac; done
echo frozen
` + provider.HoldScript + `' bash "$@"`}

// freeze pauses containers until thaw, which fails if they did not stay paused.
func freeze(ctx context.Context, n node.Node, ids []string) (thaw func() error, err error) {
	input, feed := io.Pipe()
	output, printed := io.Pipe()
	ended := make(chan struct{})
	var failure error
	go func() {
		defer close(ended)
		// The script must get to resume them, also after Ctrl-C.
		lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		defer context.AfterFunc(ctx, func() {
			_ = feed.Close()
			time.AfterFunc(10*time.Second, cancel)
		})()
		failure = freezeScript.Pipe(lasting, n, input, printed, ids...)
		_ = printed.Close()
		_ = input.Close()
	}()
	// No answer is a failure, which the script's own error explains.
	if answer, _ := bufio.NewReader(output).ReadString('\n'); answer != "frozen\n" {
		_ = feed.Close()
		<-ended
		return nil, fmt.Errorf("pausing the pods that have volumes on %s: %w", n.Name(), cmp.Or(failure, io.ErrUnexpectedEOF))
	}
	var lost atomic.Bool
	stop := provider.Hold(feed, func() { <-ended }, func(error) { lost.Store(true) })
	return func() error {
		stop()
		_ = feed.Close()
		<-ended
		if lost.Load() {
			return fmt.Errorf("the pods on %s were resumed too early; run the command again", n.Name())
		}
		return failure
	}, nil
}
