//go:build linux

package faults

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/images/agent/nettest"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newKeeper(t *testing.T, enforce func(effects) error, faults ...protocol.Fault) keeper {
	k := keeper{dir: t.TempDir(), runDir: t.TempDir(), enforce: enforce}
	for _, f := range faults {
		k.write(t, f)
	}
	return k
}

func (k keeper) write(t *testing.T, f protocol.Fault) {
	data, err := json.Marshal(f)
	must(t, errors.Join(err, os.WriteFile(filepath.Join(k.dir, filepath.Base(f.Path())), data, 0o644)))
}

func TestEachFaultEndsAtItsOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, peer := time.Now(), []netip.Addr{netip.MustParseAddr("192.0.2.1")}
		enforced := map[time.Duration]effects{}
		k := newKeeper(t, func(e effects) error { enforced[time.Since(began)] = e; return nil },
			protocol.Fault{Kind: protocol.Partition, Unreachable: peer, Until: began.Add(time.Minute)},
			protocol.Fault{Kind: protocol.Loss, Percent: 5, Until: began.Add(time.Second)},
			protocol.Fault{Kind: protocol.Rate, BitsPerSecond: 1000, Cleared: true})
		must(t, k.expire())
		want := map[time.Duration]effects{
			0: {unreachable: peer, lossPercent: 5}, time.Second: {unreachable: peer}, time.Minute: {},
		}
		if !reflect.DeepEqual(enforced, want) {
			t.Errorf("got %+v", enforced)
		}
	})
}

func TestABootEndsAPauseAndNoOtherFault(t *testing.T) {
	var enforced effects
	k := newKeeper(t, func(e effects) error { enforced = e; return nil },
		protocol.Fault{Kind: protocol.Pause}, protocol.Fault{Kind: protocol.Delay, Latency: time.Second})
	must(t, k.reconcile())
	must(t, k.restore())
	if !enforced.paused {
		t.Error("a restart of the unit ended the pause")
	}
	k.runDir = t.TempDir()
	must(t, k.restore())
	if !reflect.DeepEqual(enforced, effects{latency: time.Second}) || len(k.load()) != 1 {
		t.Errorf("after a boot, there are %v, with the effects %+v", k.load(), enforced)
	}
}

func TestAFaultIsForgottenOnlyOnceItHasEnded(t *testing.T) {
	k := newKeeper(t, func(effects) error { return errors.New("no") }, protocol.Fault{Kind: protocol.Loss, Cleared: true})
	if err := k.reconcile(); err == nil || len(k.load()) != 1 {
		t.Errorf("after a failure: %v, %v", err, k.load())
	}
	k.enforce = func(effects) error { k.write(t, protocol.Fault{Kind: protocol.Loss, Percent: 1}); return nil }
	if err := k.reconcile(); err != nil || len(k.load()) != 1 {
		t.Errorf("after it was injected again: %v, %v", err, k.load())
	}
}

func TestAPauseStopsAllBelowTheRootAndNothingElse(t *testing.T) {
	shell := exec.Command("sh", "-c", `sh -c 'sleep 1000 & echo $$ $!; wait' & wait`)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, err := shell.StdoutPipe()
	must(t, errors.Join(err, shell.Start()))
	root := shell.Process.Pid
	t.Cleanup(func() {
		_ = syscall.Kill(-root, syscall.SIGKILL)
		_ = shell.Wait()
	})
	var child, grandchild int
	_, err = fmt.Fscan(bufio.NewReader(output), &child, &grandchild)
	must(t, err)

	tree := processTree{root: root, marker: filepath.Join(t.TempDir(), "paused")}
	for _, paused := range []bool{true, true, false} {
		must(t, tree.setPaused(paused))
		nettest.Eventually(t, func() error {
			for pid, want := range map[int]bool{root: false, child: paused, grandchild: paused} {
				if state, _ := statOf(pid); (state == "T") != want {
					return fmt.Errorf("paused is %v, and process %d of %d is in the state %s", paused, pid, root, state)
				}
			}
			return nil
		})
	}
	if system.Exists(tree.marker) {
		t.Error("the marker is left")
	}
}
