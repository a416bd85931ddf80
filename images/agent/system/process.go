//go:build linux

package system

import (
	"log"
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

// Only a lock taken in init keeps main on the first thread, and other goroutines off it. An exec from any other
// thread leaves the process a zombie for a moment, and runc then refuses a "docker exec" because the container has
// "stopped". And a thread that enters a network namespace must be one that can end.
func init() { runtime.LockOSThread() }

// Notify sends a signal without waiting. A signal that is pending stands for this one too.
func Notify(signals chan<- struct{}) {
	select {
	case signals <- struct{}{}:
	default:
	}
}

// FailureLog logs a failure once, however often it repeats.
type FailureLog struct{ last string }

// Note logs err, unless it is nil or the same as the last.
func (l *FailureLog) Note(doing string, err error) {
	if err == nil {
		l.last = ""
	} else if err.Error() != l.last {
		l.last = err.Error()
		log.Printf("%s: %v", doing, err)
	}
}

// AwaitStopSignal returns at SIGINT or SIGTERM.
func AwaitStopSignal() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	<-stop
}
