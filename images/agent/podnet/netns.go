//go:build linux

package podnet

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// netNamespace is a network namespace that ends with this process.
type netNamespace struct {
	file *os.File
	// path is how other processes find it.
	path string
}

func newNetNamespace() (n *netNamespace, err error) {
	// This is the process's number as /proc has it, which in a pod is not its own.
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return nil, err
	}
	n = &netNamespace{}
	err = onOwnThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("making a network namespace: %w", err)
		}
		n.file, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	if err != nil {
		return nil, err
	}
	n.path = fmt.Sprintf("/proc/%s/fd/%d", self, n.file.Fd())
	return n, nil
}

// do calls work in the namespace. The sockets that it opens, and the processes that it starts, stay there.
func (n *netNamespace) do(work func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("entering the network namespace: %w", err)
		}
		return work()
	})
}

// onOwnThread calls work on a thread that ends afterwards. That is never the first, which main keeps to itself.
func onOwnThread(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- work()
	}()
	return <-done
}
