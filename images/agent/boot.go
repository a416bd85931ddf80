//go:build linux

package main

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
)

// An exec from any thread but the first leaves the process a zombie for a moment, and runc then refuses
// a "docker exec" because the container has "stopped". Only a lock taken in init keeps main on that thread.
func init() { runtime.LockOSThread() }

// boot is a node container's entrypoint. It makes the container enough like a machine for
// systemd and the kubelet, and then becomes the program in args. It runs at every start.
func boot(args []string) error {
	return prepareAndBecome(args, []bootStep{
		{"preparing mounts (is the container privileged?)", prepareMounts},
		{"preparing /var", freeVar},
		{"preparing devices", prepareDevices},
		{"preparing cgroups", prepareBootCgroups},
		{"giving the node an identity", prepareIdentity},
		{"configuring containerd", adaptContainerd},
		{"configuring the kubelet", adaptKubelet},
		{"choosing an iptables back end", chooseIptables},
		{"noting the cluster's network", noteClusterNetwork},
		{"adding the node's address", addFixedAddress},
		{"sharing the engine's DNS with pods", shareEngineDNS},
		{"setting the search domains", setSearchDomains},
		{"restoring the pod network", restoreNetwork},
		{"noting the node's link", noteUplink},
	})
}

// beforeBoot comes before the entrypoint of one of kind's images, and does only what that does not.
func beforeBoot(args []string) error {
	return prepareAndBecome(args, []bootStep{
		{"preparing /var", freeVar},
		{"preparing devices", prepareDevices},
		{"configuring containerd", adaptContainerd},
		{"noting the cluster's network", noteClusterNetwork},
		{"adding the node's address", addFixedAddress},
		{"protecting resolv.conf", coverResolvConf},
	})
}

type bootStep struct {
	name string
	do   func() error
}

func prepareAndBecome(args []string, steps []bootStep) error {
	if len(args) == 0 {
		return errors.New("name the program to start")
	}
	for _, step := range steps {
		if err := step.do(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return syscall.Exec(args[0], args, os.Environ())
}

// adaptKubelet keeps the kubelet from asking for an OOM score that it cannot have. It would sleep, and ask again.
func adaptKubelet() error {
	if mayLowerOOMScores() {
		return nil
	}
	return os.WriteFile("/run/kindlike-kubelet.env", []byte("KUBELET_HOST_ARGS=--oom-score-adj="+readOrEmpty("/proc/self/oom_score_adj")+"\n"), 0o644)
}

func prepareMounts() error {
	// systemd takes a writable /sys to mean that the hardware is its own to manage.
	const readOnly = syscall.MS_REMOUNT | syscall.MS_BIND | syscall.MS_RDONLY | syscall.MS_NOSUID | syscall.MS_NODEV | syscall.MS_NOEXEC
	if err := syscall.Mount("", "/sys", "", readOnly, ""); err != nil && !inUserNamespace() {
		return fmt.Errorf("making /sys read-only: %w", err)
	}
	// Pods' mount propagation works only below a shared mount.
	return syscall.Mount("", "/", "", syscall.MS_SHARED|syscall.MS_REC, "")
}

// freeVar lets pods' volumes and layers hold programs and devices, which Podman forbids on a volume.
func freeVar() error {
	var state syscall.Statfs_t
	if err := syscall.Statfs("/var", &state); err != nil || state.Flags&(syscall.MS_NOSUID|syscall.MS_NODEV|syscall.MS_NOEXEC) == 0 || inUserNamespace() {
		return err
	}
	return syscall.Mount("", "/var", "", syscall.MS_REMOUNT|syscall.MS_BIND, "")
}

func newMachineID() string {
	random := make([]byte, 16)
	_, _ = rand.Read(random) // It never fails.
	return hex.EncodeToString(random)
}

// prepareIdentity gives the node IDs of its own, which last for as long as the container does.
func prepareIdentity() error {
	id := readOrEmpty("/etc/machine-id")
	if len(id) != 32 {
		// If the user has mounted the file, the ID of the last boot is in the copy.
		id = cmp.Or(readOrEmpty(privateDir+"/machine-id"), newMachineID())
		if err := changeFile("/etc/machine-id", []byte(id+"\n"), 0o444); err != nil {
			return err
		}
	}
	// The host's DMI values would make all nodes look like one machine, and perhaps a cloud's.
	for name, value := range map[string]string{
		"product_uuid": fmt.Sprintf("%s-%s-%s-%s-%s", id[:8], id[8:12], id[12:16], id[16:20], id[20:]),
		"product_name": "kind",
	} {
		own, hosts := "/kind/"+name, "/sys/class/dmi/id/"+name
		if err := replaceFile(own, []byte(value+"\n")); err != nil {
			return err
		}
		if !exists(hosts) {
			continue
		}
		if err := syscall.Mount(own, hosts, "", syscall.MS_BIND, ""); err != nil {
			return fmt.Errorf("covering %s: %w", hosts, err)
		}
	}
	return nil
}
