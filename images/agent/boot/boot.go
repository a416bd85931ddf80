//go:build linux

// Package boot is a node container's entrypoint.
package boot

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/kindlike/kindlike/images/agent/podnet"
	"github.com/kindlike/kindlike/images/agent/system"
	"github.com/kindlike/kindlike/images/agent/uplink"
)

// Run is a node container's entrypoint. It makes the container enough like a machine for
// systemd and the kubelet, and then execs the command in args. It runs at every start.
func Run(args []string) error {
	return prepareAndExec(args, []bootStep{
		{"preparing mounts (is the container privileged?)", prepareMounts},
		{"preparing /var", remountVar},
		{"preparing devices", prepareDevices},
		{"preparing cgroups", prepareCgroups},
		{"giving the node an identity", prepareIdentity},
		{"configuring containerd", adaptContainerd},
		{"configuring the kubelet", adaptKubelet},
		{"sizing the node", reserveTheRest},
		{"choosing an iptables back end", chooseIptables},
		{"recording the cluster's network", uplink.RecordClusterNetwork},
		{"adding the node's address", uplink.AddFixedAddress},
		{"sharing the engine's DNS with pods", shareEngineDNS},
		{"setting the search domains", setSearchDomains},
		{"restoring the pod network", podnet.Restore},
		{"recording the node's link", uplink.Record},
	})
}

// RunBeforeKindEntrypoint comes before the entrypoint of one of kind's images, and does only what that does not.
func RunBeforeKindEntrypoint(args []string) error {
	return prepareAndExec(args, []bootStep{
		{"preparing /var", remountVar},
		{"preparing devices", prepareDevices},
		{"configuring containerd", adaptContainerd},
		{"recording the cluster's network", uplink.RecordClusterNetwork},
		{"adding the node's address", uplink.AddFixedAddress},
		{"sizing the node", reserveTheRest},
		{"protecting resolv.conf", coverResolvConf},
	})
}

type bootStep struct {
	name string
	do   func() error
}

func prepareAndExec(args []string, steps []bootStep) error {
	if len(args) == 0 {
		return errors.New("no command was given; name the command to exec after the boot")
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
	score := system.ReadOrEmpty("/proc/self/oom_score_adj")
	return os.WriteFile("/run/kindlike-kubelet.env", []byte("KUBELET_HOST_ARGS=--oom-score-adj="+score+"\n"), 0o644)
}

// restricted are the flags of a mount that may hold no binaries and no devices.
const restricted = syscall.MS_NOSUID | syscall.MS_NODEV | syscall.MS_NOEXEC

func prepareMounts() error {
	// systemd takes a writable /sys to mean that the hardware is its own to manage.
	const readOnly = syscall.MS_REMOUNT | syscall.MS_BIND | syscall.MS_RDONLY | restricted
	if err := syscall.Mount("", "/sys", "", readOnly, ""); err != nil && !inUserNamespace() {
		return fmt.Errorf("making /sys read-only: %w", err)
	}
	// Pods' mount propagation works only below a shared mount.
	return syscall.Mount("", "/", "", syscall.MS_SHARED|syscall.MS_REC, "")
}

// remountVar lets pods' volumes and layers hold binaries and devices, which Podman forbids on a volume.
func remountVar() error {
	var state syscall.Statfs_t
	if err := syscall.Statfs("/var", &state); err != nil || state.Flags&restricted == 0 || inUserNamespace() {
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
	id := system.ReadOrEmpty("/etc/machine-id")
	if len(id) != 32 {
		// If the user has mounted the file, the ID of the last boot is in the copy.
		id = cmp.Or(system.ReadOrEmpty(privateDir+"/machine-id"), newMachineID())
		if err := overrideFile("/etc/machine-id", []byte(id+"\n"), 0o444); err != nil {
			return err
		}
	}
	// The host's DMI values would make all nodes look like one machine, and perhaps a cloud's.
	for name, value := range map[string]string{
		"product_uuid": fmt.Sprintf("%s-%s-%s-%s-%s", id[:8], id[8:12], id[12:16], id[16:20], id[20:]),
		"product_name": "kind",
	} {
		own, hosts := "/kind/"+name, "/sys/class/dmi/id/"+name
		if err := system.ReplaceFile(own, []byte(value+"\n")); err != nil {
			return err
		}
		if !system.Exists(hosts) {
			continue
		}
		if err := syscall.Mount(own, hosts, "", syscall.MS_BIND, ""); err != nil {
			return fmt.Errorf("covering %s: %w", hosts, err)
		}
	}
	return nil
}

// inUserNamespace reports whether the engine is rootless or remaps its users.
func inUserNamespace() bool {
	return strings.Join(strings.Fields(system.ReadOrEmpty("/proc/self/uid_map")), " ") != "0 0 4294967295"
}

// chooseIptables follows the engine, whose DNS rules are already in one of the two back ends.
func chooseIptables() error {
	backend := "nft"
	if strings.Contains(system.ReadOrEmpty("/proc/net/ip_tables_names"), "nat") {
		backend = "legacy"
	}
	for _, binary := range []string{"iptables", "ip6tables"} {
		wanted := "/usr/sbin/" + binary + "-" + backend
		if current, _ := os.Readlink("/etc/alternatives/" + binary); current == wanted {
			continue
		}
		if _, err := system.Run("update-alternatives", "--set", binary, wanted); err != nil {
			return err
		}
	}
	return nil
}
