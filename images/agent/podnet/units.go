//go:build linux

package podnet

import (
	"errors"
	"fmt"
	"os"

	"github.com/kindlike/kindlike/images/agent/host"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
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

const kubeletDropIn = `# No pod starts before the firewall rules are there.
# New pods wait until the kindnet pod knows the NetworkPolicies.
[Service]
ExecStartPre=%s restore-firewall
`

// RestoreFirewall comes when a host boots, since it then forwards, and each time before its kubelet.
func RestoreFirewall([]string) error {
	network, err := loadNetwork()
	if err != nil {
		return err
	}
	return errors.Join(network.applyFirewall(), network.holdPods())
}

// InstallUnits makes a host restore its firewall rules at boot. It does nothing where the pod network is not ours.
func InstallUnits([]string) error {
	manifest, err := host.LoadInstallManifest()
	if err != nil || len(manifest.Units) == 0 || !system.Exists(networkFile) {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	const unit, link = protocol.FirewallUnitFile, protocol.FirewallUnitLink
	dropIn := protocol.KubeletDropInFile(manifest.Units[0])
	// ReplaceFile writes a file under another name first. A userspace WireGuard leaves its socket.
	const socket = "/run/wireguard/" + protocol.WireGuardDevice + ".sock"
	manifest.RecordNewPaths(unit, unit+".new", link, dropIn, dropIn+".new", socket)
	if err := system.WriteJSON(protocol.InstallManifestFile, manifest); err != nil {
		return err
	}
	err = errors.Join(
		system.ReplaceFile(unit, fmt.Appendf(nil, firewallUnitText, manifest.Units[0], self)),
		system.ReplaceFile(dropIn, fmt.Appendf(nil, kubeletDropIn, self)))
	if err == nil && system.Missing(link) {
		err = os.Symlink(unit, link)
	}
	if err == nil {
		_, err = system.Run("systemctl", "daemon-reload")
	}
	return err
}
