package ssh

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// What our own software needs.
const (
	dataDiskMB     = 2048
	softwareDiskMB = 1024
	// The kubelet evicts pods while less than this of its disk is free.
	freeDiskPercent = 15
)

func (v *findings) checkSystem(f facts, desired *config.Cluster, tunnel node.Tunnel) {
	if f.one("systemd") == "" {
		v.refuse("it does not run systemd, which kindlike needs")
	}
	if f.arch() == "" {
		v.refuse("its architecture is %s; only x86_64 and aarch64 work", f.one("arch"))
	}
	if lacking := strings.Join(f.missing("cgroup", "cpu", "cpuset", "memory", "pids"), ", "); lacking != "" {
		v.refuse("it lacks the cgroup controllers %s; turn them on with cgroup_enable= on the kernel's command line", lacking)
	}
	modules := []string{"overlay", "veth", "nf_conntrack"}
	// Without its module, WireGuard runs in userspace.
	if tunnel == node.VXLAN {
		modules = append(modules, "vxlan")
	} else if tunnel == node.WireGuard && f.one("tun") == "" {
		modules = append(modules, "wireguard")
	}
	if desired.Networking.KubeProxyMode == config.IPVSProxy {
		modules = append(modules, "ip_vs")
	}
	if lacking := strings.Join(f.missing("module", modules...), ", "); lacking != "" {
		v.refuse("its kernel lacks the modules %s; install them, or another kernel", lacking)
	}
	if f.has("binary", "ip") && f.one("uplink") == "" {
		v.refuse("it has no default route, so Services could not be reached; add one, even if it leads nowhere")
	}
	if f.one("swap") != "" {
		v.warn("it has swap. The kubelet is told to accept that, and pods do not use it")
	}
	if f.one("selinux") != "" {
		v.warn("SELinux is enforcing, with which kindlike is not tested")
	}
	v.checkEviction(f, desired)
	v.checkResolver(f)
}

func (v *findings) checkSize(f facts, requirements node.HostRequirements, role config.Role) {
	if cpus := int64(requirements.ControlPlaneCPUs); role == config.ControlPlane && f.number("cpus") < cpus {
		v.refuse("it has %d processor, and a control plane needs %d", f.number("cpus"), cpus)
	}
	memory := int64(requirements.MemoryMB[role])
	if has := f.number("memory-kb") / 1024; has < memory {
		v.refuse("it has %d MiB of memory, and a %s needs %d", has, role, memory)
	}
	for i, text := range f.values["free-kb"] {
		place, needed := "for images and containers; free some, or set dataRoot", int64(dataDiskMB)
		if i > 0 {
			place, needed = "in /opt; free some", softwareDiskMB
		}
		if free, err := strconv.ParseInt(text, 10, 64); err == nil && free/1024 < needed {
			v.refuse("it has %d MiB of disk free, and needs %d %s", free/1024, needed, place)
		}
	}
}

// checkEviction leaves it to a config that has thresholds of its own.
func (v *findings) checkEviction(f facts, desired *config.Cluster) {
	settings, _ := json.Marshal(desired) // It came from JSON.
	free := f.number("free-percent")
	if f.one("free-percent") != "" && free < freeDiskPercent && !bytes.Contains(settings, []byte("eviction")) {
		v.refuse("%d%% of its disk for images and containers is free, and the kubelet evicts all pods below %d%%; "+
			"free some, or set dataRoot", free, freeDiskPercent)
	}
}

// checkResolver finds what would send CoreDNS's questions back to itself.
func (v *findings) checkResolver(f facts) {
	servers := f.values["nameserver"]
	if len(servers) == 0 {
		v.refuse("/etc/resolv.conf names no server, which CoreDNS needs to start; add one, even if it never answers")
	}
	for _, text := range servers {
		if server, _ := netip.ParseAddr(strings.TrimSpace(text)); server.IsLoopback() && f.one("resolved") == "" {
			v.refuse("/etc/resolv.conf names %s, which in a pod is the pod itself; name a server that pods can reach", server)
		}
	}
}

// canWipe reports whether a host has some Kubernetes on it, and the distribution can wipe all of it.
func canWipe(f facts, requirements node.HostRequirements) bool {
	isOther := func(path string) bool { return !slices.Contains(requirements.InstallMarkers, path) }
	return f.one("kubernetes") != "" && requirements.Wipe != nil && !slices.ContainsFunc(f.values["kubernetes"], isOther)
}

// checkUnused is for a host that has nothing of ours on it.
func (v *findings) checkUnused(f facts, request provider.Request, role config.Role) {
	desired, requirements := request.Config, request.Requirements
	if found := strings.Join(f.values["kubernetes"], ", "); canWipe(f, requirements) {
		v.refuse("it has %s already, or a part of it: %s; remove that, or pass --force to have it and its data wiped",
			desired.Distro, found)
	} else if found != "" {
		v.refuse("it belongs to another cluster, or did: it has %s; remove that cluster from it first", found)
	}
	for _, path := range f.values["cni-config"] {
		// containerd takes the first by name.
		if path < cniConfigPath && !desired.Networking.DisableDefaultCNI {
			v.refuse("%s would be used instead of the cluster's pod network; move it away", path)
		}
	}
	ports := slices.Clone(requirements.LocalPorts[role])
	if role == config.ControlPlane {
		ports = slices.Concat(ports, []int{requirements.APIPort}, requirements.Ports)
	}
	if role == config.ControlPlane && !request.Network.ExternalEtcd {
		ports = append(ports, requirements.EtcdPorts...)
	}
	if desired.ControlPlaneEndpoint == "" {
		ports = append(ports, loadBalancerPort)
	}
	ports = slices.DeleteFunc(ports, func(port int) bool { return !f.listens("tcp", port) })
	if len(ports) > 0 {
		v.refuse("the TCP ports %v are in use; stop what has them", slices.Compact(slices.Sorted(slices.Values(ports))))
	}
	if f.listens("udp", protocol.TunnelPort) && request.Network.Tunnel != "" {
		v.refuse("the UDP port %d, which the pod network needs, is in use; stop what has it", protocol.TunnelPort)
	}
}
