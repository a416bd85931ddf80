package k0s

import "github.com/kindlike/kindlike/pkg/internal/distro"

// clusterConfig is the part of k0s's ClusterConfig that we write or read.
type clusterConfig struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec struct {
		API struct {
			Address         string   `json:"address"`
			ExternalAddress string   `json:"externalAddress"`
			SANs            []string `json:"sans,omitempty"`
			Port            int      `json:"port,omitempty"`
			K0sAPIPort      int      `json:"k0sApiPort,omitempty"`
			component
		} `json:"api"`
		ControllerManager component `json:"controllerManager"`
		Scheduler         component `json:"scheduler"`
		Storage           struct {
			Type string `json:"type"`
			Etcd struct {
				PeerAddress string `json:"peerAddress"`
				component
			} `json:"etcd"`
		} `json:"storage"`
		Network        network         `json:"network"`
		FeatureGates   []featureGate   `json:"featureGates,omitempty"`
		WorkerProfiles []workerProfile `json:"workerProfiles"`
		Images         images          `json:"images,omitzero"`
		Telemetry      struct {
			Enabled bool `json:"enabled"`
		} `json:"telemetry"`
	} `json:"spec"`
}

type component struct {
	ExtraArgs map[string]string `json:"extraArgs,omitempty"`
}

type network struct {
	Provider             string `json:"provider"`
	PodCIDR              string `json:"podCIDR"`
	ServiceCIDR          string `json:"serviceCIDR"`
	ClusterDomain        string `json:"clusterDomain,omitempty"`
	PrimaryAddressFamily string `json:"primaryAddressFamily,omitempty"`
	DualStack            struct {
		Enabled     bool   `json:"enabled"`
		PodCIDR     string `json:"IPv6podCIDR"`
		ServiceCIDR string `json:"IPv6serviceCIDR"`
	} `json:"dualStack,omitzero"`
	KubeProxy struct {
		Disabled bool   `json:"disabled,omitempty"`
		Mode     string `json:"mode,omitempty"`
	} `json:"kubeProxy"`
}

type featureGate struct {
	Name    string `json:"name"`
	Enabled bool   `json:"enabled"`
}

type workerProfile struct {
	Name   string          `json:"name"`
	Values kubeletSettings `json:"values"`
}

type kubeletSettings struct {
	distro.KubeletSettings
	// KubeletCgroups is written empty, or k0s would move the kubelet into containerd's service.
	KubeletCgroups string `json:"kubeletCgroups"`
}

type images struct {
	Repository string `json:"repository,omitempty"`
	Pause      image  `json:"pause,omitzero"`
	CoreDNS    image  `json:"coredns,omitzero"`
	KubeProxy  image  `json:"kubeproxy,omitzero"`
}

type image struct {
	Image   string `json:"image"`
	Version string `json:"version"`
}
