package ssh

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/firewall"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// These begin the names of pods' links, and of the tunnel's.
const podLinks, tunnelLinks = "veth", protocol.TunnelPrefix

// networkCheck finds what would keep a cluster's traffic from flowing. Packets between hosts are really sent, and the
// rules only say whom to blame. Pods' packets cannot be sent before there are pods, so there the rules decide.
type networkCheck struct {
	members      []*member
	requirements node.HostRequirements
	network      node.Network
	// ofMembers is set if the hosts that are in the cluster already are to be checked too.
	ofMembers bool
}

func (c networkCheck) run(ctx context.Context) error {
	paths := c.paths()
	failed, err := probePaths(ctx, paths)
	judgePaths(paths, failed)
	for _, m := range c.members {
		if c.network.Tunnel != "" && (c.ofMembers || m.isNew()) {
			c.checkPodTraffic(m)
		}
	}
	return err
}

// linkWith names the host's link that has an address.
func (f facts) linkWith(address netip.Addr) string {
	for link, own := range f.linkAddresses {
		if own.Addr() == address {
			return link
		}
	}
	return ""
}

func single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

// judgePaths reports each problem of a host once, with all the peers that it concerns.
func judgePaths(paths []hostPath, failed []int) {
	// The peers' names go between before and after.
	type problem struct {
		host          *member
		before, after string
	}
	var problems []problem
	peers := map[problem][]string{}
	note := func(host, peer *member, before, after string) {
		p := problem{host, before, after}
		problems = append(problems, p)
		peers[p] = appendNew(peers[p], peer.String())
	}
	for id, p := range paths {
		in, out := p.blocks()
		if !slices.Contains(failed, id) {
			// A member's TCP port may refuse because its service is down, so a refusal there has passed for now.
			proven := p.canBeProbed() && (p.protocol == "udp" || p.to.isNew())
			harmless := func(b firewall.Block) bool { return proven || !b.Certain }
			in, out = slices.DeleteFunc(in, harmless), slices.DeleteFunc(out, harmless)
		} else if len(in)+len(out) == 0 {
			note(p.to, p.from, fmt.Sprintf("%s at %s cannot be reached from ", p.port, p.destination),
				", and no host's rules explain that; open it in the network between them, or set the node's address")
		}
		rule := firewall.Rule{Protocol: p.protocol, Port: p.number}
		inward, outward := rule, rule
		if !p.anySource {
			inward.From, outward.To = single(p.source), single(p.destination)
		}
		for _, block := range in {
			note(p.to, p.from, fmt.Sprintf("%s blocks %s from ", block, p.port), "")
			p.to.setup.suggest(block.Commands(inward, p.to.setup.sudo)...)
		}
		for _, block := range out {
			note(p.from, p.to, fmt.Sprintf("%s blocks %s to ", block, p.port), "")
			p.from.setup.suggest(block.Commands(outward, p.from.setup.sudo)...)
		}
	}
	for _, p := range problems {
		p.host.setup.refuse("%s%s%s", p.before, strings.Join(peers[p], ", "), p.after)
	}
}

// blocks returns those on the receiver, and those on the sender.
func (p hostPath) blocks() (in, out []firewall.Block) {
	packet := firewall.Packet{From: p.source, To: p.destination, Protocol: p.protocol, Port: p.number}
	arriving, leaving := packet, packet
	arriving.Hook, arriving.In = firewall.Input, p.to.setup.facts.linkWith(p.destination)
	leaving.Hook, leaving.Out = firewall.Output, p.from.setup.facts.linkWith(p.source)
	return p.to.setup.rules.Blocks(arriving), p.from.setup.rules.Blocks(leaving)
}

// checkPacket reports each chain that drops a packet, and suggests the rules that would let it pass.
func (s *setup) checkPacket(packet firewall.Packet, what string, rules ...firewall.Rule) {
	for _, block := range s.rules.Blocks(packet) {
		found, verb := &s.findings, "blocks"
		if !block.Certain {
			found, verb = &s.suspicions, "may block"
		}
		found.refuse("%s %s %s", block, verb, what)
		for _, rule := range rules {
			found.suggest(block.Commands(rule, s.sudo)...)
		}
	}
}

func (c networkCheck) checkPodTraffic(m *member) {
	s := m.setup
	for _, subnet := range c.network.PodSubnets {
		for _, packet := range c.forwardedPackets(m, subnet) {
			s.checkPacket(packet, "the forwarding of pods' packets",
				firewall.Rule{InPrefix: podLinks, From: subnet}, firewall.Rule{InPrefix: tunnelLinks, From: subnet},
				firewall.Rule{To: subnet, Replies: true}, firewall.Rule{To: subnet, DNAT: true})
		}
		for _, services := range c.network.ServiceSubnets {
			if c.network.IPVS && services.Addr().Is4() == subnet.Addr().Is4() {
				packet := podPacket(subnet, 443)
				packet.Hook, packet.To, packet.Out = firewall.Input, services.Addr().Next(), ""
				s.checkPacket(packet, "pods' packets to Services, which with IPVS are its own addresses",
					firewall.Rule{InPrefix: podLinks, From: subnet, To: services})
			}
		}
		if api := c.apiPort(); m.setupRole() == config.ControlPlane && c.isPrimary(subnet) {
			packet := podPacket(subnet, api.number)
			packet.Hook, packet.To, packet.Out, packet.DNAT = firewall.Input, s.addresses.For(subnet), "", true
			s.checkPacket(packet, api.String()+" from its own pods", firewall.Rule{Protocol: api.protocol, Port: api.number})
		}
	}
}

func (c networkCheck) isPrimary(subnet netip.Prefix) bool {
	return subnet.Addr().Is4() == c.network.ServiceSubnets[0].Addr().Is4()
}

// podPacket goes from one pod to another on the same host.
func podPacket(subnet netip.Prefix, port int) firewall.Packet {
	pod := subnet.Addr().Next().Next()
	return firewall.Packet{Hook: firewall.Forward, In: podLinks + "0", Out: podLinks + "1",
		From: pod, To: pod.Next(), Protocol: "tcp", Port: port}
}

// forwardedPackets stand for all that a usable cluster has a host forward.
func (c networkCheck) forwardedPackets(m *member, subnet netip.Prefix) []firewall.Packet {
	local := podPacket(subnet, 8080)
	packets := []firewall.Packet{local}
	if len(c.members) > 1 {
		leaving, arriving := local, local
		leaving.Out, arriving.In = tunnelLinks+"0", tunnelLinks+"0"
		packets = append(packets, leaving, arriving)
	}
	for _, other := range c.members {
		if other != m && other.setupRole() == config.ControlPlane && c.isPrimary(subnet) {
			request := podPacket(subnet, c.requirements.APIPort)
			request.To, request.DNAT = other.setup.addresses.For(subnet), true
			request.Out = m.setup.facts.linkWith(m.setup.addresses.For(subnet))
			reply := request
			reply.Reply, reply.From, reply.To, reply.In, reply.Out = true, request.To, request.From, request.Out, request.In
			packets = append(packets, request, reply)
		}
	}
	return packets
}

// CheckNetwork changes nothing.
func (c *cluster) CheckNetwork(
	ctx context.Context, requirements node.HostRequirements, network node.Network,
) (certain, suspected error) {
	// These are copies, since a run that is adding hosts still needs its own setups.
	var members []*member
	for _, m := range c.selected(func(m *member) bool { return m.reachable() && !m.stopped }) {
		own := &setup{addresses: m.claim.Addresses}
		members = append(members, &member{remote: m.remote, cluster: c, role: m.role, setup: own})
	}
	err := parallel.Each(members, func(m *member) error { return m.gatherState(ctx, "/var/lib") })
	if err == nil {
		err = networkCheck{members, requirements, network, true}.run(ctx)
	}
	return report(members, func(s *setup) findings { return s.findings }),
		errors.Join(err, report(members, func(s *setup) findings { return s.suspicions }))
}
