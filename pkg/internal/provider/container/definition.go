package container

import (
	"net/netip"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/system"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// definition is all that the engine is told about a new container.
type definition struct {
	container.Config
	host container.HostConfig
	name string
	// link has the fixed addresses, if there are any. The network's name is in host.
	link  attachment
	files []tarstream.File
	ports []config.PortMapping
}

// newDefinition has what all of a cluster's containers share.
func newDefinition(cluster, name, role, networkName string, image nodeimage.Image) definition {
	d := definition{
		name: name,
		// systemd reports its progress only to a console.
		Config: container.Config{Image: image.Name, Tty: true},
		host: container.HostConfig{
			NetworkMode: container.NetworkMode(networkName), RestartPolicy: restartPolicy(role), UsernsMode: "host",
			// An engine-wide init shim would take PID 1 from systemd.
			Init: new(false),
		},
	}
	d.Labels = map[string]string{clusterLabel: cluster, roleLabel: role}
	if image.Agent != nil {
		d.files = []tarstream.File{{Path: node.AgentPath, Mode: 0o755, Data: image.Agent}}
	}
	return d
}

// define is for a container with fixed addresses. Its labels record them, so that a later change can be undone.
func (b *batch) define(desired config.Node, image nodeimage.Image, address netip.Addr) definition {
	d := newDefinition(b.Config.Name, desired.Name, string(desired.Role), b.shared.name, image)
	d.link = attachment{address: address, inside: b.addressInside}
	if b.Config.Networking.IPFamily != config.IPv4 {
		d.link.ipv6Address = b.shared.ipv6For(address)
		d.host.Sysctls = map[string]string{"net.ipv6.conf.all.disable_ipv6": "0", ipv6Forwarding: "1"}
	}
	if b.addressInside {
		d.Env = []string{protocol.ExtraAddressVariable + "=" + netip.PrefixFrom(address, b.shared.subnet.Bits()).String()}
	}
	d.Labels[runLabel] = b.id
	d.Labels[addressLabel] = address.String()
	d.Labels[ipv6Label] = addressText(d.link.ipv6Address)
	return d
}

func (b *batch) defineNode(desired config.Node, image nodeimage.Image, address netip.Addr) definition {
	d := b.define(desired, image, address)
	d.Env = append(d.Env, b.env.public...)
	d.files = slices.Concat(d.files, b.cluster.registryFiles, b.env.files(desired))
	if containerdconfig.HasPatches(b.Config) {
		patched := b.resolved.Nodes[desired.Name].ContainerdConfig
		d.files = append(d.files, tarstream.File{Path: containerdconfig.Path, Mode: 0o600, Data: patched})
	}
	if image.Entrypoint != nil {
		d.Entrypoint = append([]string{node.AgentPath, "before-boot"}, image.Entrypoint...)
	}
	d.Hostname = desired.Name
	d.host.DNS = b.nameServers
	// Pods' overlay mounts cannot have their writable layer on the container's own overlay.
	d.Volumes = map[string]struct{}{"/var": {}}
	d.host.Privileged = true
	// Podman's default of 2048 would be shared by all pods.
	d.host.PidsLimit = new(int64(-1))
	d.host.SecurityOpt = []string{"seccomp=unconfined", "apparmor=unconfined"}
	d.host.CgroupnsMode = container.CgroupnsModePrivate
	d.host.Tmpfs = map[string]string{"/run": "", "/tmp": "exec"}
	d.host.Binds = []string{"/lib/modules:/lib/modules:ro"}
	if b.bindDeviceMapper {
		d.host.Binds = append(d.host.Binds, "/dev/mapper:/dev/mapper")
	}
	d.ports = slices.Clone(desired.ExtraPortMappings)
	if desired.Role == controlPlaneRole {
		if b.boosted {
			d.host.CPUShares = bootShares
		}
		d.Env = append(d.Env, "KUBECONFIG=/etc/kubernetes/admin.conf")
		// Tools written for kind look for a published port on each control plane.
		d.ports = append(d.ports, loopbackMapping(enginePicks, int32(b.Requirements.APIPort), config.TCP))
	}
	d.limit(desired, b.Requirements)
	d.mount(desired.ExtraMounts)
	return d
}

// needsDeviceMapper reports whether the kubelet must see /dev/mapper to find the device under its root directory.
func needsDeviceMapper(info system.Info) bool {
	storage := []string{info.Driver}
	for _, status := range info.DriverStatus {
		if status[0] == "Backing Filesystem" {
			storage = append(storage, status[1])
		}
	}
	needing := []string{"btrfs", "zfs", "xfs", "devicemapper"}
	return slices.ContainsFunc(storage, func(name string) bool { return slices.Contains(needing, name) })
}
