package container

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

const backendsFile = "/etc/kindlike/backends"

// frontContainer owns the published port and the address that nodes know the API by. Docker cannot
// move a port, so without it a cluster could not gain or lose a control plane and keep its kubeconfig.
func (b *batch) frontContainer(shared sharedNetwork, address netip.Addr, nodes []netip.Addr, pool netip.Prefix) (definition, error) {
	var image nodeimage.Image
	var controlPlanes []netip.Addr
	for i, each := range b.specs {
		if each.Role == config.ControlPlane {
			image, controlPlanes = each.image, append(controlPlanes, nodes[i])
		}
	}
	return b.defineFront(shared, address, pool, image, backendsList(controlPlanes, b.Requirements.APIPort))
}

func (b *batch) defineFront(
	shared sharedNetwork, address netip.Addr, pool netip.Prefix, image nodeimage.Image, files ...tarstream.File,
) (definition, error) {
	spec := nodeSpec{Node: config.Node{Name: LoadBalancerName(b.Config.Name), Role: provider.LoadBalancerRole}, image: image, files: files}
	d := b.define(spec, shared, address)
	d.Entrypoint = []string{node.AgentPath, "balance", ":" + strconv.Itoa(APIPort), backendsFile}
	d.StopSignal, d.Env = "SIGTERM", append(d.Env, "KINDLIKE_HOST="+strings.Join(b.hostNames, " "))
	if pool.IsValid() {
		d.Labels[poolLabel] = pool.String()
		if d.ipv6Address.IsValid() {
			d.Labels[poolLabel] += " " + netip.PrefixFrom(shared.ipv6For(pool.Addr()), 96+pool.Bits()).String()
		}
	}
	if b.Config.RegistryPort != 0 {
		d.Labels[usesRegistryLabel] = fmt.Sprint(b.Config.RegistryPort)
	}
	if b.addressInside {
		d.host.CapAdd = []string{"NET_ADMIN"}
	}
	return d, d.publish(apiMapping(b.Config))
}

func backendsList(controlPlanes []netip.Addr, port int) tarstream.File {
	list := tarstream.File{Path: backendsFile, Mode: 0o644}
	for _, controlPlane := range controlPlanes {
		list.Data = fmt.Appendln(list.Data, netip.AddrPortFrom(controlPlane, uint16(port)))
	}
	return list
}

// LoadBalancerName is the name of a cluster's front container.
func LoadBalancerName(cluster string) string { return cluster + "-" + LoadBalancerRole }

// InternalHost is how other containers on the network reach this one: by name, if DNS can carry it.
func (c *Container) InternalHost() string {
	if len(c.name) > 63 {
		return c.Address.String()
	}
	return c.name
}
