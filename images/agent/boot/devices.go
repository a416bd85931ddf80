//go:build linux

package boot

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"syscall"

	"github.com/kindlike/kindlike/images/agent/system"
)

// spareSysfs is in a directory that only root can enter.
const spareSysfs = "/run/kindlike-sysfs/sys"

// prepareDevices only logs its failures: few nodes need either part, and a rootless engine may forbid both.
func prepareDevices() error {
	err := mountSpareSysfs(spareSysfs)
	if !readMountTable().hasHostsDevices() {
		err = errors.Join(err, linkMappedDevices("/sys", "/dev"))
	}
	if err != nil {
		log.Print(err)
	}
	return nil
}

// mountSpareSysfs is for pods with a user namespace. The kernel lets them mount sysfs only
// if the node has one with nothing covered, and in /sys the host's DMI values are.
func mountSpareSysfs(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	err := syscall.Mount("sysfs", dir, "sysfs", restricted, "")
	return os.NewSyscallError("mounting a second sysfs", err)
}

// hasHostsDevices reports whether /dev/mapper is the host's own, which has the links and is not ours to change.
func (t mountTable) hasHostsDevices() bool {
	holder := t.holding("/dev/mapper")
	return holder.Point == "/dev/mapper" || holder.Source != "/" || holder.FSType != "tmpfs"
}

// linkMappedDevices does udev's work. A privileged container gets the host's device nodes, but not the links to
// them. With btrfs on LUKS or LVM, the kubelet finds its disk only by such a link, and exits without it.
func linkMappedDevices(sys, dev string) (err error) {
	devices, _ := filepath.Glob(filepath.Join(sys, "block", "dm-*")) // The pattern is valid.
	for _, device := range devices {
		name, node := system.ReadOrEmpty(filepath.Join(device, "dm", "name")), filepath.Base(device)
		link := filepath.Join(dev, "mapper", name)
		if name == "" || system.Exists(link) || !system.Exists(filepath.Join(dev, node)) {
			continue
		}
		err = errors.Join(err, os.MkdirAll(filepath.Dir(link), 0o755), os.Symlink("../"+node, link))
	}
	return err
}
