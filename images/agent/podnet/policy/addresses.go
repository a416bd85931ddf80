//go:build linux

package policy

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/netip"
	"slices"

	"github.com/kindlike/kindlike/images/agent/cni"
	"github.com/kindlike/kindlike/images/agent/kubeapi"
)

// While a cluster has policies, each node publishes its pods' addresses in this ConfigMap, under its own name.
// Pods' statuses come too late for a first packet, and after a restart they name addresses that other pods now have.
const (
	addressesMap   = "kindnet-addresses"
	configMapsPath = "/api/v1/namespaces/kube-system/configmaps"
	addressesPath  = configMapsPath + "?fieldSelector=metadata.name%3D" + addressesMap
)

type apiConfigMap struct {
	kubeapi.Object
	Data map[string]string `json:"data"`
}

// owners has the UID of the pod at each address.
type owners map[netip.Addr]string

func ownersOf(sandboxes []cni.Sandbox) owners {
	o := owners{}
	for _, s := range sandboxes {
		for _, address := range s.Addresses {
			o[address] = s.PodUID
		}
	}
	return o
}

// published returns what each node has published.
func (c cache) published() map[string]owners {
	byNode := map[string]owners{}
	for _, configMap := range c.addresses {
		for node, text := range configMap.Data {
			var o owners
			if json.Unmarshal([]byte(text), &o) == nil {
				byNode[node] = o
			}
		}
	}
	return byNode
}

func publishAddresses(api *kubeapi.Client, node string, o owners) error {
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	patch := map[string]map[string]string{"data": {node: string(text)}}
	return kubeapi.Send(api, http.MethodPatch, configMapsPath+"/"+addressesMap, patch)
}

// endpoints places the pods. What a pod's node says counts above the pod's status.
func (c cache) endpoints(byNode map[string]owners) (endpoints []endpoint) {
	namespaceLabels := map[string]map[string]string{}
	for _, namespace := range c.namespaces {
		namespaceLabels[namespace.Metadata.Name] = namespace.Metadata.Labels
	}
	type placed struct{ node, uid string }
	reported := map[placed][]netip.Addr{}
	for node, o := range byNode {
		for _, address := range slices.SortedFunc(maps.Keys(o), netip.Addr.Compare) {
			key := placed{node, o[address]}
			reported[key] = append(reported[key], address)
		}
	}
	for i := range c.pods {
		pod := &c.pods[i]
		if !pod.onPodNetwork() {
			continue
		}
		addresses := reported[placed{pod.Spec.NodeName, pod.sandboxUID()}]
		if addresses == nil {
			for _, assigned := range pod.Status.PodIPs {
				if _, taken := byNode[pod.Spec.NodeName][assigned.IP]; !taken {
					addresses = append(addresses, assigned.IP)
				}
			}
		}
		for _, address := range addresses {
			endpoints = append(endpoints, endpoint{pod, address, namespaceLabels[pod.Metadata.Namespace]})
		}
	}
	return endpoints
}
