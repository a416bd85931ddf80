//go:build linux

package boot

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/kindlike/kindlike/images/agent/nettest"
)

// waitAndLoseTheThread lets another goroutine take the caller's thread for good, if that is free to take.
func waitAndLoseTheThread() error {
	taken := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		close(taken)
		select {}
	}()
	<-taken
	if thread := syscall.Gettid(); thread != os.Getpid() {
		return fmt.Errorf("process %d went on in thread %d", os.Getpid(), thread)
	}
	return nil
}

func TestBootStaysOnTheFirstThread(t *testing.T) {
	entrypoint := exec.CommandContext(t.Context(), os.Args[0])
	entrypoint.Env = append(os.Environ(), nettest.RoleVariable+"=entrypoint", "GOMAXPROCS=1")
	if output, err := entrypoint.CombinedOutput(); err != nil || string(output) != "booted\n" {
		t.Fatalf("the entrypoint printed %q and ended with %v", output, err)
	}
}
