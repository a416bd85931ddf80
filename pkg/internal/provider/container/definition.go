package container

import (
	"net/netip"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/system"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// APIPort is where the front container listens.
const APIPort = 6443

// definition is all that the engine is told about a new container.
type definition struct {
	container.Config
	host                 container.HostConfig
	network              network.NetworkingConfig
	name                 string
	address, ipv6Address netip.Addr
	files                []tarstream.File
}

func (b *batch) define(spec nodeSpec, shared sharedNetwork, address netip.Addr) definition {
	d := definition{
		name: spec.Name, address: address, files: slices.Clone(spec.files),
		Config: container.Config{
			Image: spec.image.Name,
			// systemd reports its progress only to a console.
			Tty:    true,
			Labels: map[string]string{clusterLabel: b.Config.Name, roleLabel: string(spec.Role), addressLabel: address.String(), runLabel: b.id},
		},
		host: container.HostConfig{
			NetworkMode:   container.NetworkMode(shared.name),
			RestartPolicy: restartPolicy(string(spec.Role)),
			// An engine-wide init shim would take PID 1 from systemd.
			Init:       new(false),
			UsernsMode: "host",
		},
	}
	if spec.image.Agent != nil {
		d.files = append(d.files, agentFile(spec.image.Agent))
	}
	endpoint := &network.EndpointSettings{IPAMConfig: &network.EndpointIPAMConfig{}}
	if b.Config.Networking.IPFamily != config.IPv4 {
		d.ipv6Address = shared.ipv6For(address)
		endpoint.IPAMConfig.IPv6Address = d.ipv6Address.String()
		d.host.Sysctls = map[string]string{"net.ipv6.conf.all.disable_ipv6": "0", "net.ipv6.conf.all.forwarding": "1"}
	}
	if b.addressInside {
		d.Env = append(d.Env, "KINDLIKE_EXTRA_ADDRESS="+netip.PrefixFrom(address, shared.subnet.Bits()).String())
	} else {
		endpoint.IPAMConfig.IPv4Address = address.String()
	}
	d.network.EndpointsConfig = map[string]*network.EndpointSettings{shared.name: endpoint}
	return d
}

func (b *batch) nodeContainer(spec nodeSpec, shared sharedNetwork, address netip.Addr) (definition, error) {
	d := b.define(spec, shared, address)
	d.Env = append(d.Env, b.env.public...)
	d.files = append(d.files, b.env.files(spec.Node)...)
	if spec.image.Entrypoint != nil {
		d.Entrypoint = append([]string{node.AgentPath, "before-boot"}, spec.image.Entrypoint...)
	}
	d.Hostname, d.host.DNS = spec.Name, b.nameServers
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
	ports := slices.Clone(spec.ExtraPortMappings)
	if spec.Role == controlPlaneRole {
		if b.boosted {
			d.host.CPUShares = bootShares
		}
		d.Env = append(d.Env, "KUBECONFIG=/etc/kubernetes/admin.conf")
		// Tools written for kind look for a published port on each control plane.
		ports = append(ports, config.PortMapping{ContainerPort: int32(b.Requirements.APIPort), HostPort: enginePicks, ListenAddress: "127.0.0.1", Protocol: config.TCP})
	}
	d.mount(spec.ExtraMounts)
	return d, d.publish(ports...)
}

func agentFile(program []byte) tarstream.File {
	return tarstream.File{Path: node.AgentPath, Mode: 0o755, Data: program}
}

// needsDeviceMapper reports whether the kubelet must see /dev/mapper to find the device under its root directory.
func needsDeviceMapper(info system.Info) bool {
	storage := []string{info.Driver}
	for _, status := range info.DriverStatus {
		if status[0] == "Backing Filesystem" {
			storage = append(storage, status[1])
		}
	}
	return slices.ContainsFunc(storage, func(name string) bool { return slices.Contains([]string{"btrfs", "zfs", "xfs", "devicemapper"}, name) })
}
