//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const (
	unitDir      = "/etc/systemd/system"
	firewallUnit = "kindlike-firewall.service"
)

const firewallUnitText = `[Unit]
Description=The pod network's firewall rules, installed by kindlike
Wants=network-online.target
After=network-online.target nftables.service ufw.service firewalld.service netfilter-persistent.service iptables.service
Before=%s

[Service]
Type=oneshot
ExecStart=%s restore-firewall
`

const kubeletDropIn = `# No pod starts before the firewall rules are there. New pods wait until the kindnet pod knows the NetworkPolicies.
[Service]
ExecStartPre=%s restore-firewall
`

// restoreFirewall comes when a host boots, since it then forwards, and each time before its kubelet.
func restoreFirewall([]string) error {
	network, err := loadNetwork()
	if err != nil {
		return err
	}
	return errors.Join(network.applyFirewall(), network.holdPods())
}

// installUnits has a host do what the entrypoint does in a container. It does nothing where the pod network is not ours.
func installUnits([]string) error {
	l, err := loadLedger()
	if err != nil || len(l.Units) == 0 || !exists(networkFile) {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	unit, wanted := filepath.Join(unitDir, firewallUnit), filepath.Join(unitDir, "multi-user.target.wants", firewallUnit)
	dropIn := filepath.Join(unitDir, l.Units[0]+".d", "kindlike-network.conf")
	// replaceFile writes a file under another name first. A userspace WireGuard leaves its socket.
	l.noteMade(unit, unit+".new", wanted, dropIn, dropIn+".new", "/run/wireguard/"+wireGuardDevice+".sock")
	if err := writeJSON(ledgerFile, l); err != nil {
		return err
	}
	err = errors.Join(
		replaceFile(unit, fmt.Appendf(nil, firewallUnitText, l.Units[0], self)),
		replaceFile(dropIn, fmt.Appendf(nil, kubeletDropIn, self)))
	if err == nil && missing(wanted) {
		err = os.Symlink(unit, wanted)
	}
	if err == nil {
		_, err = run("", "systemctl", "daemon-reload")
	}
	return err
}
