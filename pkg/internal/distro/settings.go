package distro

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// This file holds what the config means for every distribution.

// ControlPlaneTaint keeps ordinary pods off a control plane.
var ControlPlaneTaint = config.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: string(corev1.TaintEffectNoSchedule)}

// NoEviction is the kubelet's evictionHard in a container. The disk is the engine's: evicting pods would free nothing that matters.
var NoEviction = map[string]string{"nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%"}

// Schedulable reports whether a member takes ordinary pods.
func (c Cluster) Schedulable(member Member) bool {
	return member.Desired.Role != config.ControlPlane || *cmp.Or(member.Desired.Schedulable, new(len(c.With(config.Worker)) == 0))
}

// LabelsAndTaints returns the labels and taints that the config's fields give a member.
func (c Cluster) LabelsAndTaints(member Member) record.LabelsAndTaints {
	marks := record.LabelsAndTaints{Labels: map[string]string{}}
	if maps.Copy(marks.Labels, member.Desired.Labels); !c.Schedulable(member) {
		marks.Labels[corev1.LabelNodeExcludeBalancers], marks.Taints = "", []config.Taint{ControlPlaneTaint}
	}
	for _, taint := range member.Desired.Taints {
		if !slices.ContainsFunc(marks.Taints, func(have config.Taint) bool { return have.Key == taint.Key && have.Effect == taint.Effect }) {
			marks.Taints = append(marks.Taints, taint)
		}
	}
	return marks
}

// RepelsDNS reports whether a taint is one that CoreDNS does not tolerate.
func (c Cluster) RepelsDNS(taint config.Taint) bool {
	tolerated := taint.Effect == string(corev1.TaintEffectPreferNoSchedule) || (taint.Key == ControlPlaneTaint.Key && taint.Effect == ControlPlaneTaint.Effect)
	return !tolerated && (taint.Key != "CriticalAddonsOnly" || c.Config.Distro == config.K0s)
}

// NodeIP is a kubelet's --node-ip. The first Service subnet has the primary family.
func (c Cluster) NodeIP(member Member, primary netip.Prefix) string {
	first := member.Addresses.For(primary)
	if c.Config.Networking.IPFamily != config.DualStack {
		return first.String()
	}
	return first.String() + "," + map[bool]netip.Addr{true: member.Addresses.V4, false: member.Addresses.V6}[first.Is6()].String()
}

// EndpointIn is the API's host and port as nodes know it.
func (c Cluster) EndpointIn(primary netip.Prefix) string {
	return cmp.Or(c.FixedEndpoint, netip.AddrPortFrom(c.Endpoint.For(primary), APIPort).String())
}

// JoinPairs writes a map as a flag's value.
func JoinPairs[V any](values map[string]V) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, fmt.Sprintf("%s=%v", key, values[key]))
	}
	return strings.Join(pairs, ",")
}
