//go:build linux

package boot

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kindlike/kindlike/images/agent/system"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// kubeletGroup is the systemd name of the kubelet's cgroupRoot, "/kubelet".
	kubeletGroup  = "kubelet.slice"
	vacateTimeout = 30 * time.Second
)

func cgroupV2() bool { return system.Exists(filepath.Join(cgroupRoot, "cgroup.controllers")) }

func prepareCgroups() error {
	if cgroupV2() {
		return vacateRootCgroup(cgroupRoot, delegateControllers)
	}
	// kind takes this line to mean that it may run commands in the node.
	log.Print("detected cgroup v1")
	return pinV1KubeletGroups()
}

// vacateRootCgroup moves to where systemd will live, and hands the controllers down. From then
// on the kernel keeps "docker exec" out of the root group, where a process would block that.
func vacateRootCgroup(root string, delegate func(group string) error) error {
	scope := filepath.Join(root, "init.scope")
	if err := os.MkdirAll(scope, 0o755); err != nil {
		return err
	}
	for deadline := time.Now().Add(vacateTimeout); ; time.Sleep(10 * time.Millisecond) {
		for pid := range strings.FieldsSeq(system.ReadOrEmpty(filepath.Join(root, "cgroup.procs"))) {
			// runc 1.4 starts an exec in this group but outside our PID namespace. That shows as 0, and must be waited for.
			if pid != "0" {
				// The process may be gone by now; one that stays shows as EBUSY below.
				_ = os.WriteFile(filepath.Join(scope, "cgroup.procs"), []byte(pid), 0o644)
			}
		}
		if err := delegate(root); !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
}

func delegateControllers(group string) error {
	for controller := range strings.FieldsSeq(system.ReadOrEmpty(filepath.Join(group, "cgroup.controllers"))) {
		if err := os.WriteFile(filepath.Join(group, "cgroup.subtree_control"), []byte("+"+controller), 0); err != nil {
			return fmt.Errorf("delegating the %s controller: %w", controller, err)
		}
	}
	return nil
}

// PrepareKubeletCgroups runs before the kubelet, which wants every controller in its root
// group. systemd passes on only those that it manages itself, and hugetlb is not one.
func PrepareKubeletCgroups([]string) error {
	if !cgroupV2() {
		return nil
	}
	return errors.Join(delegateControllers(cgroupRoot), delegateControllers(filepath.Join(cgroupRoot, kubeletGroup)))
}

// pinV1KubeletGroups makes the kubelet's root group in every hierarchy. Each is mounted
// on itself, because systemd removes empty groups and cannot remove a mount point.
func pinV1KubeletGroups() error {
	if err := syscall.Mount("", cgroupRoot, "", syscall.MS_PRIVATE|syscall.MS_REC, ""); err != nil {
		return fmt.Errorf("making %s private: %w", cgroupRoot, err)
	}
	for line := range strings.Lines(system.ReadOrEmpty("/proc/self/mounts")) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[2] != "cgroup" || filepath.Dir(fields[1]) != cgroupRoot {
			continue
		}
		if err := pinIn(fields[1], strings.Split(fields[3], ",")); err != nil {
			return err
		}
	}
	return nil
}

func pinIn(hierarchy string, controllers []string) error {
	group := filepath.Join(hierarchy, kubeletGroup)
	if err := pin(group); err != nil {
		return err
	}
	if slices.Contains(controllers, "cpuset") {
		// A new cpuset group has no processor and no memory, and so takes no process.
		for _, setting := range []string{"cpuset.cpus", "cpuset.mems"} {
			inherited := system.ReadOrEmpty(filepath.Join(hierarchy, setting))
			if err := os.WriteFile(filepath.Join(group, setting), []byte(inherited), 0); err != nil {
				return err
			}
		}
	}
	// systemd also removes the empty QoS groups here. A pod whose own group is being made just then
	// backs off for ten seconds (kubernetes#103542).
	if slices.Contains(controllers, "devices") {
		qos := group + "/kubelet-kubepods.slice/kubelet-kubepods-"
		return errors.Join(pin(qos+"besteffort.slice"), pin(qos+"burstable.slice"))
	}
	return nil
}

func pin(group string) error {
	if err := os.MkdirAll(group, 0o755); err != nil {
		return err
	}
	if err := syscall.Mount(group, group, "", syscall.MS_BIND, ""); err != nil {
		return fmt.Errorf("pinning %s: %w", group, err)
	}
	return nil
}
