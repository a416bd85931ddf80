//go:build linux

package sysctl

import (
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kindlike/kindlike/images/agent/nettest"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// sysctlHost is a network namespace with the links eth0 and eth0.1, which are each other's peers.
type sysctlHost struct {
	nettest.Namespace
	*testing.T
}

func newSysctlHost(t *testing.T, settings ...string) sysctlHost {
	h := sysctlHost{nettest.NewNamespace(t), t}
	// A new namespace inherits some settings.
	h.set(ForwardIPv4+"=0", ForwardIPv6+"=0", "net/ipv4/conf/all/route_localnet=0", acceptRedirects+"=1",
		"net/ipv6/conf/default/accept_ra=1", "net/ipv6/conf/default/accept_dad=0")
	h.Batch(t, "link add eth0 type veth peer name eth0.1", "link set eth0 up", "link set eth0.1 up")
	h.set(settings...)
	return h
}

func (h sysctlHost) set(settings ...string) {
	h.Helper()
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		h.Do(h, func() error { return Kernel.Set(name, value) })
	}
}

// all returns every setting of the namespace that can be written.
func (h sysctlHost) all() map[string]string {
	values := map[string]string{}
	h.Do(h, func() error {
		return fs.WalkDir(os.DirFS(string(Kernel)), "net", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			info, err := entry.Info()
			if err == nil && info.Mode()&0o200 != 0 {
				values[name] = Kernel.Get(name)
			}
			return err
		})
	})
	return values
}

// claim leaves out the settings that are the whole machine's.
func (h sysctlHost) claim(c protocol.HostClaim) (snapshot map[string]string, file string) {
	file = filepath.Join(h.TempDir(), "ra.conf")
	h.Do(h, func() error {
		snapshot = Kernel.Snapshot(c)
		maps.DeleteFunc(snapshot, func(name, _ string) bool { return !strings.HasPrefix(name, "net/") })
		return Kernel.KeepAcceptingRAs(snapshot, file)
	})
	return snapshot, file
}

func (h sysctlHost) restore(snapshot map[string]string, usedIPVS bool) {
	h.Do(h, func() error { Kernel.Restore(snapshot, usedIPVS); return nil })
}

func TestEverySysctlIsAsBeforeAfterAReset(t *testing.T) {
	everyCluster := []string{ForwardIPv4 + "=1", "net/ipv4/conf/all/route_localnet=1"}
	k0s := []string{"net/ipv4/conf/default/forwarding=1", ForwardIPv6 + "=1", "net/ipv6/conf/default/forwarding=1"}
	for name, test := range map[string]struct {
		claim protocol.HostClaim
		ipvs  bool
		// The host has the first, the cluster sets the second, and then the administrator sets the third.
		before, cluster, later []string
	}{
		"a stock host":    {},
		"a hardened host": {before: []string{acceptRedirects + "=0"}},
		"one link forwards": {
			claim: protocol.HostClaim{Distro: "k0s", ForwardsIPv6: true}, cluster: k0s,
			before: []string{"net/ipv4/conf/eth0.1/forwarding=1", "net/ipv6/conf/eth0.1/forwarding=1"},
		},
		"a router with exceptions": {
			claim: protocol.HostClaim{Distro: "k0s", ForwardsIPv6: true}, cluster: k0s,
			before: []string{
				ForwardIPv4 + "=1", "net/ipv4/conf/default/forwarding=0", ForwardIPv6 + "=1", "net/ipv6/conf/eth0/forwarding=0",
			},
		},
		"IPVS with strict ARP": {
			ipvs: true, before: []string{"net/ipv4/conf/all/arp_ignore=0"}, cluster: []string{"net/ipv4/conf/all/arp_ignore=1"},
		},
		"later changes stay": {
			before: []string{acceptRedirects + "=0", "net/ipv4/conf/all/arp_ignore=0"},
			later: []string{
				acceptRedirects + "=1", "net/ipv4/conf/all/arp_ignore=1", ForwardIPv6 + "=1", "net/ipv4/ip_default_ttl=99",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			h, untouched := newSysctlHost(t, test.before...), newSysctlHost(t, test.before...)
			before := h.all()
			snapshot, _ := h.claim(test.claim)
			h.set(everyCluster...)
			h.set(test.cluster...)
			h.set(test.later...)
			// A host that never had a cluster shows what the later changes do.
			original := untouched.all()
			untouched.set(test.later...)
			for name, value := range untouched.all() {
				if value != original[name] {
					before[name] = value
				}
			}
			// A reset can be repeated.
			for range 2 {
				h.restore(snapshot, test.ipvs)
				for name, value := range h.all() {
					if value != before[name] {
						t.Errorf("%s is %s, want %s", name, value, before[name])
					}
				}
			}
		})
	}
}

func TestASnapshotWithoutSideEffectsDoesNotTurnRedirectsOn(t *testing.T) {
	h := newSysctlHost(t, acceptRedirects+"=0")
	before := h.all()
	h.set(ForwardIPv4+"=1", ForwardIPv6+"=1")
	h.restore(map[string]string{ForwardIPv4: "0", ForwardIPv6: "0"}, false)
	if after := h.all(); !maps.Equal(before, after) {
		t.Errorf("ip_forward is %s, and accept_redirects is %s", after[ForwardIPv4], after[acceptRedirects])
	}
}

// advertise has eth0.1 offer itself to eth0 as a default router.
func advertise() error {
	link, err := net.InterfaceByName("eth0.1")
	if err != nil {
		return err
	}
	socket, err := syscall.Socket(syscall.AF_INET6, syscall.SOCK_RAW, syscall.IPPROTO_ICMPV6)
	if err != nil {
		return err
	}
	defer syscall.Close(socket)
	const routerAdvertisement, lifetimeHighByte = 134, 6
	message := [16]byte{0: routerAdvertisement, lifetimeHighByte: 8}
	allNodes := &syscall.SockaddrInet6{Addr: [16]byte(net.IPv6linklocalallnodes), ZoneId: uint32(link.Index)}
	return errors.Join(syscall.SetsockoptInt(socket, syscall.IPPROTO_IPV6, syscall.IPV6_MULTICAST_HOPS, 255),
		syscall.Sendto(socket, message[:], 0, allNodes))
}

func TestAnAdvertisedDefaultRouteOutlastsIPv6Forwarding(t *testing.T) {
	for _, told := range []bool{true, false} {
		h := newSysctlHost(t)
		hasRoute := func() bool {
			return h.Namespace.Run(t, "", "ip", "-6", "route", "show", "default", "dev", "eth0") != ""
		}
		for deadline := time.Now().Add(time.Minute); !hasRoute(); time.Sleep(20 * time.Millisecond) {
			var err error
			// It fails until the link has its address.
			h.Do(t, func() error { err = advertise(); return nil })
			if time.Now().After(deadline) {
				t.Fatalf("no route was learned: %v", err)
			}
		}
		snapshot, file := h.claim(protocol.HostClaim{ForwardsIPv6: told})
		h.set(ForwardIPv6 + "=1")
		if hasRoute() != told {
			t.Fatalf("with forwardsIPv6 %v, the route is there: %v", told, !told)
		}
		if !told {
			continue
		}
		atBoot := system.ReadOrEmpty(file)
		if !strings.Contains(atBoot, "net/ipv6/conf/eth0.1/accept_ra = 2\nnet/ipv6/conf/eth0/accept_ra = 2") {
			t.Errorf("the next boot gets %q", atBoot)
		}
		h.restore(snapshot, false)
		if value := h.all()["net/ipv6/conf/eth0/accept_ra"]; value != "1" || !hasRoute() {
			t.Errorf("after the reset, accept_ra is %s, and the route is there: %v", value, hasRoute())
		}
	}
}

func TestSysctlsOfTheWholeMachineAreRestoredOnlyIfTheyAreOurs(t *testing.T) {
	const established, tableSize = "net/netfilter/nf_conntrack_tcp_timeout_established", "net/netfilter/nf_conntrack_max"
	for distro, wantSize := range map[string]string{"kubeadm": "9", "k3s": "5"} {
		tree := Tree(t.TempDir())
		write := func(values map[string]string) {
			for name, value := range values {
				if err := system.ReplaceFile(filepath.Join(string(tree), name), []byte(value)); err != nil {
					t.Fatal(err)
				}
			}
		}
		write(map[string]string{"vm/panic_on_oom": "1", "kernel/panic": "0", tableSize: "5"})
		snapshot := tree.Snapshot(protocol.HostClaim{Distro: distro})
		write(map[string]string{"vm/panic_on_oom": "0", "kernel/panic": "30", tableSize: "9", established: "86400"})
		tree.Restore(snapshot, false)
		final := map[string]string{"vm/panic_on_oom": "1", "kernel/panic": "30", tableSize: wantSize, established: "432000"}
		for name, want := range final {
			if got := tree.Get(name); got != want {
				t.Errorf("%s: %s is %s, want %s", distro, name, got, want)
			}
		}
	}
}
