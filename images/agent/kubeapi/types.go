//go:build linux

package kubeapi

import (
	"net/netip"
)

// ObjectMeta has the fields of the metadata that the agent reads.
type ObjectMeta struct {
	Name            string            `json:"name"`
	Namespace       string            `json:"namespace"`
	Labels          map[string]string `json:"labels"`
	Annotations     map[string]string `json:"annotations"`
	UID             string            `json:"uid"`
	ResourceVersion string            `json:"resourceVersion"`
}

// Object is an API object's metadata. Embedding it makes a type a [Resource].
type Object struct {
	Metadata ObjectMeta `json:"metadata"`
}

// UID is the object's key in an informer's cache.
func (o Object) UID() string { return o.Metadata.UID }

// Node has the fields of a Node that the agent reads.
type Node struct {
	Object
	Spec struct {
		PodCIDRs []netip.Prefix `json:"podCIDRs"`
	} `json:"spec"`
	Status struct {
		Addresses  []NodeAddress   `json:"addresses"`
		Conditions []NodeCondition `json:"conditions"`
	} `json:"status"`
}

// NodeCondition is an entry of a Node's conditions.
type NodeCondition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

// NodeAddress is an entry of a Node's addresses.
type NodeAddress struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

// AddressFor returns the node's InternalIP of the same family as podRange.
func (n Node) AddressFor(podRange netip.Prefix) (netip.Addr, bool) {
	for _, candidate := range n.Status.Addresses {
		address, err := netip.ParseAddr(candidate.Address)
		if err == nil && candidate.Type == "InternalIP" && address.Is4() == podRange.Addr().Is4() {
			return address, true
		}
	}
	return netip.Addr{}, false
}
