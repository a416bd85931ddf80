//go:build linux

package host

import (
	"errors"
	"flag"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/sysctl"
	"github.com/kindlike/kindlike/images/agent/system"
)

// Reset removes what the install manifest lists, and nothing else. It can be run again after a failure.
func Reset(args []string) error {
	flags := flag.NewFlagSet("reset-host", flag.ContinueOnError)
	keep := flags.String("keep", "", "a directory to keep, with the claim on the host, for an install that follows")
	if err := flags.Parse(args); err != nil {
		return err
	}
	m, err := LoadInstallManifest()
	if err != nil {
		return err
	}
	// Without units, nothing was installed, or it has all been taken away.
	if len(m.Units) > 0 {
		for _, undo := range []func() error{m.stopEverything, m.unmount, m.restoreSysctls, m.removeNetwork} {
			if err := undo(); err != nil {
				return err
			}
		}
	}
	kept := func(path string) bool { return *keep != "" && (within(path, *keep) || within(*keep, path)) }
	if err := m.removeFiles(kept); err != nil {
		return err
	}
	if _, err := system.Run("systemctl", "daemon-reload"); err != nil {
		return err
	}
	for _, unit := range m.Units {
		_, _ = system.Run("systemctl", "reset-failed", unit) // It fails for one that had not failed.
	}
	if *keep == "" {
		// The claim goes last, so that a reset that is cut off is found and finished.
		self, err := os.Executable()
		return errors.Join(err, removeWithinMount(self, nil), removeWithinMount(protocol.ConfigDir, mountPoints()))
	}
	for _, name := range system.Entries(protocol.ConfigDir) {
		path := filepath.Join(protocol.ConfigDir, name)
		if path != protocol.ClaimFile && path != protocol.InstallManifestFile {
			err = errors.Join(err, removeWithinMount(path, mountPoints()))
		}
	}
	dropped := func(path string) bool { return !kept(path) }
	remaining := InstallManifest{
		FormatVersion: 1, Made: slices.DeleteFunc(m.Made, dropped), Parents: slices.DeleteFunc(m.Parents, dropped),
	}
	return errors.Join(err, system.WriteJSON(protocol.InstallManifestFile, remaining))
}

func (m InstallManifest) stopEverything() error {
	if err := stopUnit(m.Units[0]); err != nil {
		return err
	}
	// Pods outlive their containerd, and only it can take their networks down.
	if _, err := system.Run("systemctl", "start", "containerd.service"); err == nil && system.HasCommand("crictl") {
		if _, err := system.Run("crictl", "--timeout=1m", "rmp", "--all", "--force"); err != nil {
			log.Print(err)
		}
	}
	if err := m.removeImages(); err != nil {
		return err
	}
	// containerd may lose the shim of a pod whose processes were all killed at once.
	if !m.SharedRuntime {
		_, _ = system.Run("systemctl", "kill", "--signal=KILL", "containerd.service") // It fails if nothing runs.
	}
	for _, unit := range append(m.Units[1:], "kubepods.slice") {
		if err := stopUnit(unit); err != nil {
			return err
		}
	}
	return nil
}

// removeImages removes the images that the cluster has added to the host's own containerd.
func (m InstallManifest) removeImages() error {
	if !m.SharedRuntime {
		return nil
	}
	images, err := listImages()
	added := slices.DeleteFunc(images, func(name string) bool { return slices.Contains(m.Images, name) })
	if err != nil || len(added) == 0 {
		return err
	}
	_, err = system.Run("ctr", append([]string{"--namespace=k8s.io", "images", "remove", "--sync"}, added...)...)
	return err
}

func stopUnit(unit string) error {
	const notLoaded = 5
	_, err := system.Run("systemctl", "stop", unit)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == notLoaded {
		return nil
	}
	return err
}

const ipvsDevice = "kube-ipvs0"

// restoreSysctls comes while kube-proxy's link still shows its mode.
func (m InstallManifest) restoreSysctls() error {
	sysctl.Kernel.Restore(m.Sysctls, system.HasLink(ipvsDevice))
	return nil
}

func (m InstallManifest) removeNetwork() (err error) {
	tunnels := []string{protocol.WireGuardDevice, netfilter.IPv4.TunnelDevice(), netfilter.IPv6.TunnelDevice()}
	for _, device := range append(tunnels, ipvsDevice) {
		if system.HasLink(device) {
			_, failure := system.Run("ip", "link", "delete", device)
			err = errors.Join(err, failure)
		}
	}
	for _, f := range families() {
		_, failure := system.Run("ip", f.IPFlag, "route", "flush", "protocol", protocol.RouteProtocol)
		err = errors.Join(err, failure, removeChains(f, m.Chains))
	}
	return errors.Join(err, removeNftables(m.Nftables))
}
