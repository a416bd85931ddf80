//go:build linux

// Package faults keeps a node container's link and processes in line with the faults that the client has written.
// It changes nothing outside the container's own namespaces.
package faults

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
	"github.com/kindlike/kindlike/images/agent/uplink"
)

// pollInterval is how late a fault may end. A timer would not count the time for which the machine was suspended.
const pollInterval = 200 * time.Millisecond

// keeper has the faults of one node.
type keeper struct {
	// dir has the faults. runDir is emptied by a boot.
	dir, runDir string
	enforce     func(effects) error
}

// Run is "apply" for the client, and "restore" and then "expire" for the unit.
func Run(args []string) error {
	k := keeper{dir: protocol.FaultsDir, runDir: "/run", enforce: enforce}
	commands := map[string]func() error{"apply": k.apply, "restore": k.restore, "expire": k.expire}
	if len(args) != 1 || commands[args[0]] == nil {
		return errors.New("usage: faults apply|restore|expire")
	}
	return commands[args[0]]()
}

// effects are those of all of a node's faults together.
type effects struct {
	unreachable     []netip.Addr
	lossPercent     float64
	latency, jitter time.Duration
	bitsPerSecond   int64
	paused          bool
}

// add relies on a node having at most one fault of each kind but partitions.
func (e *effects) add(f protocol.Fault) {
	switch f.Kind {
	case protocol.Partition:
		e.unreachable = append(e.unreachable, f.Unreachable...)
	case protocol.Loss:
		e.lossPercent = f.Percent
	case protocol.Delay:
		e.latency, e.jitter = f.Latency, f.Jitter
	case protocol.Rate:
		e.bitsPerSecond = f.BitsPerSecond
	case protocol.Pause:
		e.paused = true
	}
}

// enforce goes on after a failure, so that a fault which cannot begin keeps no other from ending.
func enforce(e effects) error {
	link, err := uplink.Find()
	if err == nil {
		err = enforceOnLink(link.Device, e)
	}
	return errors.Join(err, processTree{root: 1, marker: "/run/kindlike-paused"}.setPaused(e.paused))
}

func enforceOnLink(device string, e effects) error {
	return errors.Join(
		setUnreachable(device, e.unreachable),
		setLoss(device, e.lossPercent),
		shapeEgress(device, e),
		shapeIngress(device, e.bitsPerSecond),
	)
}

// load returns the faults by their files. It passes over a file that the client is still writing.
func (k keeper) load() map[string]protocol.Fault {
	faults := map[string]protocol.Fault{}
	for _, name := range system.Entries(k.dir) {
		var f protocol.Fault
		path := filepath.Join(k.dir, name)
		if json.Unmarshal([]byte(system.ReadOrEmpty(path)), &f) == nil {
			faults[path] = f
		}
	}
	return faults
}

func (k keeper) lockPath() string { return filepath.Join(k.runDir, "kindlike-faults.lock") }

// reconcile enforces the faults that last, and only then forgets the others, so that it can be cut off and repeated.
func (k keeper) reconcile(ending ...protocol.FaultKind) error {
	lock, err := os.Create(k.lockPath())
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	var desired effects
	var over []string
	before := k.load()
	for path, f := range before {
		if f.IsOver(time.Now()) || slices.Contains(ending, f.Kind) {
			over = append(over, path)
		} else {
			desired.add(f)
		}
	}
	if err := k.enforce(desired); err != nil {
		return err
	}
	after := k.load()
	for _, path := range over {
		// The client may have injected the fault again meanwhile.
		if after[path].Cleared == before[path].Cleared && after[path].Until.Equal(before[path].Until) {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}

func (k keeper) apply() error {
	err := k.reconcile()
	if len(k.load()) == 0 {
		return err
	}
	// A unit that runs may have found no fault just now, and be about to end.
	_, unitErr := system.Run("systemctl", "restart", protocol.FaultsUnit)
	return errors.Join(err, unitErr)
}

// restore acts once after a boot. A pause ended with the processes that it had stopped.
func (k keeper) restore() error {
	if system.Exists(k.lockPath()) {
		return nil
	}
	return k.reconcile(protocol.Pause)
}

// expire returns when no fault is left.
func (k keeper) expire() error {
	for faults := k.load(); len(faults) > 0; faults = k.load() {
		for _, f := range faults {
			if !f.IsOver(time.Now()) {
				continue
			}
			if err := k.reconcile(); err != nil {
				return err
			}
			break
		}
		time.Sleep(pollInterval)
	}
	return nil
}
