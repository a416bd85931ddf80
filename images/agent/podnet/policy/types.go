//go:build linux

package policy

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"

	"github.com/kindlike/kindlike/images/agent/kubeapi"
)

// These are the parts of the API's objects that NetworkPolicy depends on.

type apiPod struct {
	kubeapi.Object
	Spec struct {
		NodeName       string         `json:"nodeName"`
		HostNetwork    bool           `json:"hostNetwork"`
		Containers     []apiContainer `json:"containers"`
		InitContainers []apiContainer `json:"initContainers"`
	} `json:"spec"`
	Status struct {
		Phase  string `json:"phase"`
		PodIPs []struct {
			IP netip.Addr `json:"ip"`
		} `json:"podIPs"`
	} `json:"status"`
}

type apiContainer struct {
	Ports []struct {
		Name          string `json:"name"`
		Protocol      string `json:"protocol"`
		ContainerPort int    `json:"containerPort"`
	} `json:"ports"`
}

// onPodNetwork reports whether the pod may have addresses of its own. A finished pod's may be another's by now.
func (p apiPod) onPodNetwork() bool {
	return !p.Spec.HostNetwork && p.Status.Phase != "Succeeded" && p.Status.Phase != "Failed"
}

// sandboxUID is the UID by which the runtime knows the pod. A static pod's is not that of its mirror in the API.
func (p apiPod) sandboxUID() string {
	return cmp.Or(p.Metadata.Annotations["kubernetes.io/config.mirror"], p.Metadata.UID)
}

func (p apiPod) namedPort(name, protocol string) (int, bool) {
	for _, container := range slices.Concat(p.Spec.Containers, p.Spec.InitContainers) {
		for _, port := range container.Ports {
			if port.Name == name && port.Protocol == protocol {
				return port.ContainerPort, true
			}
		}
	}
	return 0, false
}

type networkPolicy struct {
	kubeapi.Object
	Spec struct {
		PodSelector labelSelector `json:"podSelector"`
		PolicyTypes []string      `json:"policyTypes"`
		Ingress     []policyRule  `json:"ingress"`
		Egress      []policyRule  `json:"egress"`
	} `json:"spec"`
}

func (p networkPolicy) rules(d direction) []policyRule {
	if d == ingress {
		return p.Spec.Ingress
	}
	return p.Spec.Egress
}

type policyRule struct {
	From  []policyPeer `json:"from"`
	To    []policyPeer `json:"to"`
	Ports []policyPort `json:"ports"`
}

type policyPeer struct {
	PodSelector       *labelSelector `json:"podSelector"`
	NamespaceSelector *labelSelector `json:"namespaceSelector"`
	IPBlock           *ipBlock       `json:"ipBlock"`
}

// ipBlock has text, because older API servers let through forms that netip refuses.
type ipBlock struct {
	CIDR   string   `json:"cidr"`
	Except []string `json:"except"`
}

type policyPort struct {
	Protocol string       `json:"protocol"`
	Port     numberOrName `json:"port"`
	EndPort  int          `json:"endPort"`
}

type numberOrName struct {
	number int
	name   string
}

func (n *numberOrName) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &n.number) == nil {
		return nil
	}
	return json.Unmarshal(data, &n.name)
}

type labelSelector struct {
	MatchLabels      map[string]string `json:"matchLabels"`
	MatchExpressions []requirement     `json:"matchExpressions"`
}

type requirement struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values"`
}

// requirements has the whole selector as expressions, in a steady order.
func (s labelSelector) requirements() (all []requirement) {
	for _, key := range slices.Sorted(maps.Keys(s.MatchLabels)) {
		all = append(all, requirement{key, "In", []string{s.MatchLabels[key]}})
	}
	return append(all, s.MatchExpressions...)
}

func (s labelSelector) matches(labels map[string]string) bool {
	for key, wanted := range s.MatchLabels {
		if value, has := labels[key]; !has || value != wanted {
			return false
		}
	}
	return !slices.ContainsFunc(s.MatchExpressions, func(r requirement) bool { return !r.matches(labels) })
}

func (r requirement) matches(labels map[string]string) bool {
	value, has := labels[r.Key]
	switch r.Operator {
	case "In":
		return has && slices.Contains(r.Values, value)
	case "NotIn":
		return !has || !slices.Contains(r.Values, value)
	case "Exists":
		return has
	case "DoesNotExist":
		return !has
	}
	return false
}
