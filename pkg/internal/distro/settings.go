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

// ControlPlaneRole is the key of a control plane's label, and of the taint that keeps ordinary pods off it.
const ControlPlaneRole = "node-role.kubernetes.io/control-plane"

// UninitializedTaint is on a Node until a cloud controller has seen it.
const UninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// KubeletSettings are the fields of a KubeletConfiguration that follow from the machine.
type KubeletSettings struct {
	CgroupRoot                  string            `json:"cgroupRoot,omitempty"`
	FailCgroupV1                *bool             `json:"failCgroupV1,omitempty"`
	ImageGCHighThresholdPercent int               `json:"imageGCHighThresholdPercent,omitempty"`
	EvictionHard                map[string]string `json:"evictionHard,omitempty"`
}

// KubeletSettings returns a member's.
func (c Cluster) KubeletSettings(member Member) (settings KubeletSettings) {
	if c.SharedKernel {
		settings.CgroupRoot = "/kubelet"
		// The disk is the engine's: evicting pods or images would free nothing that matters.
		settings.ImageGCHighThresholdPercent = 100
		settings.EvictionHard = map[string]string{
			"nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%",
		}
	}
	if member.Version.Minor >= 31 {
		settings.FailCgroupV1 = new(false)
	}
	return settings
}

// ControlPlane reports whether that is the member's role.
func (m Member) ControlPlane() bool { return m.Desired.Role == config.ControlPlane }

// Schedulable reports whether a member takes ordinary pods.
func (c Cluster) Schedulable(member Member) bool {
	return !member.ControlPlane() || *cmp.Or(member.Desired.Schedulable, new(len(c.With(config.Worker)) == 0))
}

// LabelsAndTaints returns those that the config's fields give a member.
func (c Cluster) LabelsAndTaints(member Member) record.LabelsAndTaints {
	given := record.LabelsAndTaints{Labels: map[string]string{}}
	maps.Copy(given.Labels, member.Desired.Labels)
	if !c.Schedulable(member) {
		given.Labels[corev1.LabelNodeExcludeBalancers] = ""
		given.Taints = []config.Taint{{Key: ControlPlaneRole, Effect: string(corev1.TaintEffectNoSchedule)}}
	}
	for _, taint := range member.Desired.Taints {
		same := func(have config.Taint) bool { return have.Key == taint.Key && have.Effect == taint.Effect }
		if !slices.ContainsFunc(given.Taints, same) {
			given.Taints = append(given.Taints, taint)
		}
	}
	return given
}

// Taints returns a member's as the API has them. The list is never nil.
func (c Cluster) Taints(member Member) []corev1.Taint {
	taints := []corev1.Taint{}
	for _, taint := range c.LabelsAndTaints(member).Taints {
		taints = append(taints, APITaint(taint))
	}
	return taints
}

// APITaint converts one of the config's taints.
func APITaint(taint config.Taint) corev1.Taint {
	return corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)}
}

// RepelsDNS reports whether a taint is one that CoreDNS does not tolerate.
func (c Cluster) RepelsDNS(taint corev1.Taint) bool {
	tolerated := taint.Effect == corev1.TaintEffectPreferNoSchedule ||
		(taint.Key == ControlPlaneRole && taint.Effect == corev1.TaintEffectNoSchedule) ||
		(taint.Key == "CriticalAddonsOnly" && c.Config.Distro != config.K0s)
	return !tolerated
}

// NodeIP is a kubelet's --node-ip. The first Service subnet has the primary family.
func (c Cluster) NodeIP(member Member, primary netip.Prefix) string {
	first, second := member.Addresses.V4, member.Addresses.V6
	if primary.Addr().Is6() {
		first, second = second, first
	}
	if c.Config.Networking.IPFamily != config.DualStack {
		return first.String()
	}
	return first.String() + "," + second.String()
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
