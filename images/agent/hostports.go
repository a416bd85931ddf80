//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

// hostPortsResult is a part of the CNI library's cniCacheV1.
type hostPortsResult struct {
	ContainerID  string          `json:"containerId"`
	IfName       string          `json:"ifName"`
	Network      string          `json:"networkName"`
	Result       json.RawMessage `json:"result"`
	Capabilities portMappings    `json:"capabilityArgs"`
}

type portMappings struct {
	PortMappings []json.RawMessage `json:"portMappings"`
}

// portmapRequest is what the runtime gave the plugin when the pod started.
type portmapRequest struct {
	Version       string          `json:"cniVersion"`
	Name          string          `json:"name"`
	Type          string          `json:"type"`
	RuntimeConfig portMappings    `json:"runtimeConfig"`
	PrevResult    json.RawMessage `json:"prevResult"`
}

func portmapPlugin() string {
	// A host's own containerd may keep its plugins anywhere.
	if own := "/opt/kindlike/cni/portmap"; exists(own) {
		return own
	}
	return "/opt/cni/bin/portmap"
}

// restoreHostPorts has the plugin write the rules of the running pods again. Nothing else does so before a pod ends.
func restoreHostPorts(resultsDir, plugin string) (err error) {
	links, err := vethLinks()
	for _, name := range entriesOf(resultsDir) {
		var pod hostPortsResult
		var linked cniResult
		data, unread := os.ReadFile(filepath.Join(resultsDir, name))
		if errors.Join(unread, json.Unmarshal(data, &pod), json.Unmarshal(data, &linked)) != nil {
			continue
		}
		if pod.Network != cniNetworkName || len(pod.Capabilities.PortMappings) == 0 || linked.sandbox(links, nil).link == "" {
			continue
		}
		request, failure := json.Marshal(portmapRequest{cniVersion, pod.Network, "portmap", pod.Capabilities, pod.Result})
		if failure == nil {
			// The plugin wants a namespace named, and does not enter it. Its check of that would misread the node's /proc.
			// It prints its errors as output.
			_, failure = run(string(request), "env", "CNI_COMMAND=ADD", "CNI_CONTAINERID="+pod.ContainerID, "CNI_IFNAME="+pod.IfName,
				"CNI_NETNS=unused", "CNI_NETNS_OVERRIDE=1", "CNI_PATH="+filepath.Dir(plugin), "sh", "-c", `exec "$0" >&2`, plugin)
		}
		err = errors.Join(err, failure)
	}
	return err
}
