package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

func (n Networking) validate(p *problems) {
	checkChoice(p, "networking.kubeProxyMode", n.KubeProxyMode, proxyModes)
	if n.Encryption != "" {
		checkChoice(p, "networking.encryption", n.Encryption, []Encryption{WireGuard, NoEncryption})
	}
	if n.Encryption == WireGuard && n.DisableDefaultCNI {
		p.add("networking.encryption", "is for the default pod network, which disableDefaultCNI leaves out; remove one")
	}
	for i, domain := range n.DNSSearch {
		if len(validation.IsDNS1123SubdomainWithUnderscore(strings.ToLower(strings.TrimSuffix(domain, ".")))) > 0 {
			p.add(fmt.Sprintf("networking.dnsSearch[%d]", i), "%q is not a domain name; write one to an entry", domain)
		}
	}
	if !checkChoice(p, "networking.ipFamily", n.IPFamily, ipFamilies) {
		return
	}
	pods := n.checkSubnets(p, "networking.podSubnet", n.PodSubnet)
	services := n.checkSubnets(p, "networking.serviceSubnet", n.ServiceSubnet)
	for _, pod := range pods {
		for _, service := range services {
			if pod.Overlaps(service) {
				p.add("networking.podSubnet", "%s overlaps the service subnet %s; move one of them", pod, service)
			}
		}
	}
}

func (n Networking) checkSubnets(p *problems, field, list string) (subnets []netip.Prefix) {
	for text := range strings.SplitSeq(list, ",") {
		subnet, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			p.add(field, "%q is not a subnet; write one like 10.244.0.0/16", text)
			return nil
		}
		subnets = append(subnets, subnet)
	}
	switch first := subnets[0].Addr(); {
	case n.IPFamily == DualStack && (len(subnets) > 2 || (len(subnets) == 2 && first.Is4() == subnets[1].Addr().Is4())):
		p.add(field, "%q does not suit ipFamily dual; give one IPv4 subnet and one IPv6", list)
	case n.IPFamily != DualStack && (len(subnets) > 1 || first.Is4() != (n.IPFamily == IPv4)):
		p.add(field, "%q does not suit ipFamily %s; give one subnet of that family, or change ipFamily", list, n.IPFamily)
	}
	return subnets
}

// hostPort is a claim on a port of the host.
type hostPort struct {
	address  netip.Addr
	port     int32
	protocol Protocol
}

// hostPorts has the field that made each claim.
type hostPorts struct {
	exact map[hostPort]string
	// onAny has the first claim on any address of a family, under that family's unspecified address.
	onAny map[hostPort]string
}

// claim returns the field of an earlier claim that clashes, or else "".
func (h hostPorts) claim(desired hostPort, field string) string {
	everywhere := desired
	everywhere.address = netip.IPv6Unspecified()
	if desired.address.Is4() {
		everywhere.address = netip.IPv4Unspecified()
	}
	earlier := cmp.Or(h.exact[desired], h.exact[everywhere])
	if desired == everywhere {
		earlier = h.onAny[everywhere]
	}
	if earlier == "" {
		h.exact[desired] = field
		h.onAny[everywhere] = cmp.Or(h.onAny[everywhere], field)
	}
	return earlier
}

func (c *Cluster) validatePorts(p *problems) {
	claims := hostPorts{exact: map[hostPort]string{}, onAny: map[hostPort]string{}}
	claim := func(portField, addressField, address string, port int32, protocol Protocol) {
		parsed, err := netip.ParseAddr(address)
		if err != nil {
			p.add(addressField, "%q is not an IP address; write one like 127.0.0.1", address)
		}
		if port < -1 || port > 65535 {
			p.add(portField, "%d is not a port; write 1 to 65535, or 0 for a free one", port)
		}
		if err != nil || port <= 0 {
			return
		}
		if earlier := claims.claim(hostPort{parsed, port, protocol}, portField); earlier != "" {
			p.add(portField, "the host port %d/%s is already taken by %s; choose another port", port, protocol, earlier)
		}
	}
	network := c.Networking
	claim("networking.apiServerPort", "networking.apiServerAddress", network.APIServerAddress, network.APIServerPort, TCP)
	if c.RegistryPort < 0 || c.RegistryPort > 65535 {
		p.add("registryPort", "%d is not a port; write 1 to 65535", c.RegistryPort)
	} else {
		claim("registryPort", "", "127.0.0.1", c.RegistryPort, TCP)
	}
	for i, node := range c.Nodes {
		for j, mapping := range node.ExtraPortMappings {
			field := fmt.Sprintf("nodes[%d].extraPortMappings[%d].", i, j)
			checkChoice(p, field+"protocol", mapping.Protocol, protocols)
			if mapping.ContainerPort < 1 || mapping.ContainerPort > 65535 {
				p.add(field+"containerPort", "%d is not a port; write 1 to 65535", mapping.ContainerPort)
			}
			claim(field+"hostPort", field+"listenAddress", mapping.ListenAddress, mapping.HostPort, mapping.Protocol)
		}
	}
}
