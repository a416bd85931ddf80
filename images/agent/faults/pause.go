//go:build linux

package faults

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// processTree is all that systemd has started. It lacks systemd itself, which is needed to end a pause,
// and the engine's execs, which have their parents outside the container.
//
// It is paused with signals, because under cgroup v1's freezer a process outlives SIGKILL,
// and the container could not be removed.
type processTree struct {
	root int
	// marker exists while any of the processes may be stopped.
	marker string
}

// sparedUnits end the pause, and keep the logs readable.
var sparedUnits = []string{protocol.FaultsUnit, "systemd-journald.service"}

// forkTime lets a process that was forking as it got its signal show its child.
const forkTime = 20 * time.Millisecond

func (t processTree) setPaused(paused bool) error {
	switch {
	case paused:
		return t.pause()
	case system.Exists(t.marker):
		return t.resume()
	}
	return nil
}

func (t processTree) pause() error {
	if err := os.WriteFile(t.marker, nil, 0o644); err != nil {
		return err
	}
	stopped := map[int]bool{}
	for {
		running := slices.DeleteFunc(t.descendants(), func(pid int) bool { return stopped[pid] || isSpared(pid) })
		if len(running) == 0 {
			return nil
		}
		if err := signalAll(running, syscall.SIGSTOP); err != nil {
			return err
		}
		for _, pid := range running {
			stopped[pid] = true
		}
		time.Sleep(forkTime)
	}
}

// resume takes children first. A parent such as su would stop itself on finding its child stopped.
func (t processTree) resume() error {
	pids := t.descendants()
	slices.Reverse(pids)
	if err := signalAll(pids, syscall.SIGCONT); err != nil {
		return err
	}
	return os.Remove(t.marker)
}

func signalAll(pids []int, signal syscall.Signal) (problems error) {
	for _, pid := range pids {
		if err := syscall.Kill(pid, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
			problems = errors.Join(problems, fmt.Errorf("signalling process %d: %w", pid, err))
		}
	}
	return problems
}

// descendants has parents before their children.
func (t processTree) descendants() []int {
	children := map[int][]int{}
	for _, name := range system.Entries("/proc") {
		if pid, err := strconv.Atoi(name); err == nil {
			_, parent := statOf(pid)
			children[parent] = append(children[parent], pid)
		}
	}
	pids := children[t.root]
	for i := 0; i < len(pids); i++ {
		pids = append(pids, children[pids[i]]...)
	}
	return pids
}

// statOf returns zeros for a process that has ended.
func statOf(pid int) (state string, parent int) {
	stat := system.ReadOrEmpty(fmt.Sprintf("/proc/%d/stat", pid))
	// These follow the process's name, which may have any characters.
	_, _ = fmt.Sscan(stat[strings.LastIndex(stat, ")")+1:], &state, &parent)
	return state, parent
}

// isSpared passes over the units of a pod that runs a systemd of its own, which are further down.
func isSpared(pid int) bool {
	cgroups := system.ReadOrEmpty(fmt.Sprintf("/proc/%d/cgroup", pid))
	inUnit := func(unit string) bool { return strings.Contains(cgroups, ":/system.slice/"+unit) }
	return pid == os.Getpid() || slices.ContainsFunc(sparedUnits, inUnit)
}
