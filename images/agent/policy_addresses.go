//go:build linux

package main

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/netip"
	"slices"
)

// While a cluster has policies, each node publishes its pods' addresses in this ConfigMap, under its own name.
// Pods' statuses come too late for a first packet, and after a restart they name addresses that other pods now have.
const (
	addressesMap   = "kindnet-addresses"
	configMapsPath = "/api/v1/namespaces/kube-system/configmaps"
	addressesPath  = configMapsPath + "?fieldSelector=metadata.name%3D" + addressesMap
)

type apiConfigMap struct {
	object
	Data map[string]string `json:"data"`
}

// owners has the UID of the pod at each address.
type owners map[netip.Addr]string

func ownersOf(sandboxes []sandbox) owners {
	o := owners{}
	for _, s := range sandboxes {
		for _, address := range s.addresses {
			o[address] = s.podUID
		}
	}
	return o
}

// published returns what each node has published.
func (w world) published() map[string]owners {
	byNode := map[string]owners{}
	for _, configMap := range w.addresses {
		for node, text := range configMap.Data {
			var o owners
			if json.Unmarshal([]byte(text), &o) == nil {
				byNode[node] = o
			}
		}
	}
	return byNode
}

func publishAddresses(api *apiClient, node string, o owners) error {
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	patch := map[string]map[string]string{"data": {node: string(text)}}
	return send(api, http.MethodPatch, configMapsPath+"/"+addressesMap, patch)
}

// endpoints places the pods. What a pod's node says counts above the pod's status.
func (w world) endpoints(byNode map[string]owners) (endpoints []endpoint) {
	namespaceLabels := map[string]map[string]string{}
	for _, namespace := range w.namespaces {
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
	for i := range w.pods {
		pod := &w.pods[i]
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
