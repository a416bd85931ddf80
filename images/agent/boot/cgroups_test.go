//go:build linux

package boot

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/images/agent/system"
)

// An exec of runc v1.4.3 (libcontainer/process_linux.go) begins in the root group, where it is listed as 0.
func TestBootWaitsForAnExecThatItCannotMove(t *testing.T) {
	for stays, want := range map[time.Duration]error{0: nil, 3 * time.Second: nil, time.Hour: syscall.EBUSY} {
		synctest.Test(t, func(t *testing.T) {
			root, began := t.TempDir(), time.Now()
			if err := os.WriteFile(filepath.Join(root, "cgroup.procs"), []byte("1\n0\n"), 0o644); err != nil {
				t.Fatal(err)
			}
			err := vacateRootCgroup(root, func(string) error {
				if time.Since(began) >= stays {
					return nil
				}
				time.Sleep(stays / 1000)
				return syscall.EBUSY
			})
			if took := time.Since(began); !errors.Is(err, want) || (stays == 0 && took > 0) {
				t.Errorf("with an exec that stays for %v: %v after %v", stays, err, took)
			}
			if moved := system.ReadOrEmpty(filepath.Join(root, "init.scope/cgroup.procs")); moved != "1" {
				t.Errorf("the last process moved is %q", moved)
			}
		})
	}
}
