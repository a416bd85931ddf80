package render

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/distro"
)

// These are the parts of kubeadm's v1beta3 and v1beta4 formats that we set, or read back after patching. kubeadm's
// own types are in a module that is not meant to be imported.

type initConfiguration struct {
	metav1.TypeMeta  `json:",inline"`
	BootstrapTokens  []bootstrapToken `json:"bootstrapTokens"`
	LocalAPIEndpoint apiEndpoint      `json:"localAPIEndpoint"`
	NodeRegistration nodeRegistration `json:"nodeRegistration"`
	Patches          directory        `json:"patches,omitzero"`
	SkipPhases       []string         `json:"skipPhases,omitempty"`
	Timeouts         *timeouts        `json:"timeouts,omitempty"`
}

type joinConfiguration struct {
	metav1.TypeMeta  `json:",inline"`
	ControlPlane     *controlPlane    `json:"controlPlane,omitempty"`
	Discovery        discovery        `json:"discovery"`
	NodeRegistration nodeRegistration `json:"nodeRegistration"`
	Timeouts         *timeouts        `json:"timeouts,omitempty"`
}

type clusterConfiguration struct {
	metav1.TypeMeta      `json:",inline"`
	ClusterName          string          `json:"clusterName"`
	KubernetesVersion    string          `json:"kubernetesVersion"`
	ControlPlaneEndpoint string          `json:"controlPlaneEndpoint"`
	ImageRepository      string          `json:"imageRepository,omitempty"`
	EncryptionAlgorithm  string          `json:"encryptionAlgorithm,omitempty"`
	FeatureGates         map[string]bool `json:"featureGates,omitempty"`
	Networking           networking      `json:"networking"`
	APIServer            component       `json:"apiServer"`
	ControllerManager    component       `json:"controllerManager"`
	Scheduler            component       `json:"scheduler"`
	DNS                  component       `json:"dns,omitzero"`
	Proxy                component       `json:"proxy,omitzero"`
	Etcd                 struct {
		Local component `json:"local"`
	} `json:"etcd"`
}

type kubeletConfiguration struct {
	metav1.TypeMeta `json:",inline"`
	distro.KubeletSettings
	CgroupDriver          string          `json:"cgroupDriver"`
	FailSwapOn            bool            `json:"failSwapOn"`
	RuntimeRequestTimeout string          `json:"runtimeRequestTimeout,omitempty"`
	Address               string          `json:"address,omitempty"`
	HealthzBindAddress    string          `json:"healthzBindAddress,omitempty"`
	FeatureGates          map[string]bool `json:"featureGates,omitempty"`
	RegisterWithTaints    []corev1.Taint  `json:"registerWithTaints,omitempty"`
}

type kubeProxyConfiguration struct {
	metav1.TypeMeta `json:",inline"`
	Mode            string          `json:"mode"`
	FeatureGates    map[string]bool `json:"featureGates,omitempty"`
	IPTables        struct {
		MinSyncPeriod string `json:"minSyncPeriod,omitempty"`
	} `json:"iptables"`
	Conntrack struct {
		MaxPerCore   int  `json:"maxPerCore"`
		TCPBeLiberal bool `json:"tcpBeLiberal,omitempty"`
	} `json:"conntrack"`
}

type bootstrapToken struct {
	Token       string `json:"token"`
	TTL         string `json:"ttl"`
	Description string `json:"description"`
}

type controlPlane struct {
	LocalAPIEndpoint apiEndpoint `json:"localAPIEndpoint"`
}

type apiEndpoint struct {
	AdvertiseAddress string `json:"advertiseAddress"`
	BindPort         int    `json:"bindPort"`
}

type nodeRegistration struct {
	Name             string    `json:"name"`
	CRISocket        string    `json:"criSocket"`
	KubeletExtraArgs extraArgs `json:"kubeletExtraArgs"`
	// Taints is kubeadm's default when nil, and none when empty.
	Taints []corev1.Taint `json:"taints,omitzero"`
}

type directory struct {
	Directory string `json:"directory"`
}

type timeouts struct {
	ControlPlaneComponentHealthCheck string `json:"controlPlaneComponentHealthCheck"`
	KubeletHealthCheck               string `json:"kubeletHealthCheck"`
	KubernetesAPICall                string `json:"kubernetesAPICall"`
	TLSBootstrap                     string `json:"tlsBootstrap"`
	Discovery                        string `json:"discovery"`
}

type discovery struct {
	File struct {
		KubeConfigPath string `json:"kubeConfigPath"`
	} `json:"file"`
	Timeout string `json:"timeout,omitempty"`
}

type networking struct {
	PodSubnet     string `json:"podSubnet"`
	ServiceSubnet string `json:"serviceSubnet"`
	DNSDomain     string `json:"dnsDomain,omitempty"`
}

type component struct {
	Disabled  bool      `json:"disabled,omitempty"`
	ImageTag  string    `json:"imageTag,omitempty"`
	CertSANs  []string  `json:"certSANs,omitempty"`
	ExtraArgs extraArgs `json:"extraArgs,omitzero"`
	ExtraEnvs []arg     `json:"extraEnvs,omitempty"`
}

// extraArgs are flags: a map in v1beta3, and a list in v1beta4.
type extraArgs struct {
	list  []arg
	asMap bool
}

type arg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

func (a extraArgs) MarshalJSON() ([]byte, error) {
	if !a.asMap {
		return json.Marshal(a.list)
	}
	byName := map[string]string{}
	for _, flag := range a.list {
		byName[flag.Name] = flag.Value
	}
	return json.Marshal(byName)
}

func (a *extraArgs) UnmarshalJSON(data []byte) error {
	var byName map[string]string
	a.asMap = json.Unmarshal(data, &byName) == nil
	if !a.asMap {
		return json.Unmarshal(data, &a.list)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		a.list = append(a.list, arg{Name: name, Value: byName[name]})
	}
	return nil
}

// values returns each value that a flag is given.
func (a extraArgs) values(name string) (values []string) {
	for _, flag := range a.list {
		if flag.Name == name {
			values = append(values, flag.Value)
		}
	}
	return values
}

// get returns a flag's last value, or "".
func (a extraArgs) get(name string) string {
	values := append([]string{""}, a.values(name)...)
	return values[len(values)-1]
}
