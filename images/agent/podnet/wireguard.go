//go:build linux

package podnet

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/ipc"
	"golang.zx2c4.com/wireguard/tun"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/proxy"
	"github.com/kindlike/kindlike/images/agent/system"
)

const (
	// privateKeyFile is made on the host, and never leaves it.
	privateKeyFile = protocol.ConfigDir + "/wireguard.key"
	// keepAlive also makes a device that has just started, or has just learnt of a peer, shake hands at once.
	keepAlive = 25 * time.Second
)

// PrintPublicKey prints the host's WireGuard key, which the client puts in the Node's annotation.
func PrintPublicKey([]string) error {
	key, err := privateKey(privateKeyFile)
	if err != nil {
		return err
	}
	_, err = fmt.Println(key.PublicKey())
	return err
}

// privateKey makes the key if there is none.
func privateKey(path string) (wgtypes.Key, error) {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		key, err := wgtypes.ParseKey(system.ReadOrEmpty(path))
		if err != nil {
			return key, fmt.Errorf("%s is damaged; remove the node from the cluster, and add it again", path)
		}
		return key, nil
	}
	key, err := wgtypes.GeneratePrivateKey()
	if err != nil {
		return key, err
	}
	return key, system.ReplaceFileWithMode(path, []byte(key.String()+"\n"), 0o600)
}

// wireGuard is the network pod's tunnel: the kernel's device, or where there is none, one in this process.
type wireGuard struct {
	name, keyFile string
	// stop ends a device in this process.
	stop func()
}

func (w *wireGuard) install(n podNetwork, mtu int) error {
	if err := w.makeDevice(mtu); err != nil {
		return err
	}
	if err := w.configure(n); err != nil {
		return fmt.Errorf("configuring WireGuard: %w", err)
	}
	return system.IPBatch(linkUp(w.name, mtu, n.OwnRanges))
}

func (w *wireGuard) makeDevice(mtu int) error {
	if system.HasLink(w.name) {
		return nil
	}
	w.close()
	_, noKernel := system.Run("ip", "link", "add", w.name, "type", "wireguard")
	if noKernel == nil {
		return nil
	}
	log.Printf("using WireGuard in userspace: %v", noKernel)
	link, err := tun.CreateTUN(w.name, mtu)
	if err != nil {
		return fmt.Errorf("the kernel has neither WireGuard nor TUN: %w", err)
	}
	userspace := device.NewDevice(link, conn.NewDefaultBind(), device.NewLogger(device.LogLevelError, "wireguard: "))
	w.stop = userspace.Close
	// wgctrl and the wg command find such a device by its socket.
	socket, err := ipc.UAPIOpen(w.name)
	if err != nil {
		w.close()
		return err
	}
	defer socket.Close()
	listener, err := net.FileListener(socket)
	if err != nil {
		w.close()
		return err
	}
	w.stop = func() {
		_ = listener.Close()
		userspace.Close()
	}
	go proxy.AcceptEach(listener, userspace.IpcHandle)
	return nil
}

func (w *wireGuard) close() {
	if w.stop != nil {
		w.stop()
		w.stop = nil
	}
}

// configure changes only what differs, since setting a key or a peer again ends its sessions.
func (w *wireGuard) configure(n podNetwork) error {
	key, err := privateKey(w.keyFile)
	if err != nil {
		return err
	}
	client, err := wgctrl.New()
	if err != nil {
		return err
	}
	defer client.Close()
	current, err := client.Device(w.name)
	if err != nil {
		return err
	}
	if current.PrivateKey != key || current.ListenPort != protocol.TunnelPort {
		err := client.ConfigureDevice(w.name, wgtypes.Config{PrivateKey: &key, ListenPort: new(protocol.TunnelPort)})
		if err != nil {
			return err
		}
	}
	return client.ConfigureDevice(w.name, wgtypes.Config{Peers: peerChanges(current.Peers, n.peers())})
}

// peers are the nodes that have a valid key. A node with both families is reached by IPv4.
func (n podNetwork) peers() map[wgtypes.Key]wgtypes.PeerConfig {
	peers := map[wgtypes.Key]wgtypes.PeerConfig{}
	for _, podRange := range n.peerRanges() {
		key, err := wgtypes.ParseKey(n.PublicKeys[podRange])
		if err != nil {
			continue
		}
		peer, known := peers[key]
		if !known {
			peer = wgtypes.PeerConfig{
				PublicKey: key, Endpoint: net.UDPAddrFromAddrPort(netip.AddrPortFrom(n.Routes[podRange], protocol.TunnelPort)),
				PersistentKeepaliveInterval: new(keepAlive), ReplaceAllowedIPs: true,
			}
		}
		peer.AllowedIPs = append(peer.AllowedIPs, net.IPNet{
			IP: podRange.Addr().AsSlice(), Mask: net.CIDRMask(podRange.Bits(), podRange.Addr().BitLen()),
		})
		peers[key] = peer
	}
	return peers
}

// peerChanges leaves a peer's endpoint alone once it is set: WireGuard follows where its packets come from.
func peerChanges(current []wgtypes.Peer, wanted map[wgtypes.Key]wgtypes.PeerConfig) (changes []wgtypes.PeerConfig) {
	unchanged := map[wgtypes.Key]bool{}
	for _, peer := range current {
		config, stays := wanted[peer.PublicKey]
		if !stays {
			changes = append(changes, wgtypes.PeerConfig{PublicKey: peer.PublicKey, Remove: true})
		}
		unchanged[peer.PublicKey] = slices.Equal(sortedTexts(peer.AllowedIPs), sortedTexts(config.AllowedIPs))
	}
	for key, config := range wanted {
		if !unchanged[key] {
			changes = append(changes, config)
		}
	}
	return changes
}

func sortedTexts(networks []net.IPNet) (texts []string) {
	for _, network := range networks {
		texts = append(texts, network.String())
	}
	slices.Sort(texts)
	return texts
}
