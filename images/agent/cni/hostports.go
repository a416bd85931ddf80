//go:build linux

package cni

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/kindlike/kindlike/images/agent/system"
)

// cachedPortMappings is a part of the CNI library's cniCacheV1.
type cachedPortMappings struct {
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
	if own := "/opt/kindlike/cni/portmap"; system.Exists(own) {
		return own
	}
	return "/opt/cni/bin/portmap"
}

// RestoreHostPorts has the plugin write the rules of the running pods again. Nothing else does so before a pod ends.
func RestoreHostPorts() error {
	plugin := portmapPlugin()
	links, err := VethLinks()
	for _, name := range system.Entries(ResultsDir) {
		var pod cachedPortMappings
		var linked cachedResult
		data, readErr := os.ReadFile(filepath.Join(ResultsDir, name))
		if errors.Join(readErr, json.Unmarshal(data, &pod), json.Unmarshal(data, &linked)) != nil {
			continue
		}
		if pod.Network != networkName || len(pod.Capabilities.PortMappings) == 0 || linked.sandbox(links, nil).Link == "" {
			continue
		}
		request, failure := json.Marshal(portmapRequest{specVersion, pod.Network, "portmap", pod.Capabilities, pod.Result})
		if failure == nil {
			// The plugin wants a namespace named, and does not enter it. Its check of that would misread the node's /proc.
			// It prints its errors as output.
			_, failure = system.RunWithInput(string(request), "env",
				"CNI_COMMAND=ADD", "CNI_CONTAINERID="+pod.ContainerID, "CNI_IFNAME="+pod.IfName,
				"CNI_NETNS=unused", "CNI_NETNS_OVERRIDE=1", "CNI_PATH="+filepath.Dir(plugin), "sh", "-c", `exec "$0" >&2`, plugin)
		}
		err = errors.Join(err, failure)
	}
	return err
}
