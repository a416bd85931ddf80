package cluster_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
)

// choices makes a config's decisions from bytes, so that the fuzzer's small changes stay small.
type choices []byte

func (c *choices) below(n int) int {
	if len(*c) == 0 {
		return 0
	}
	chosen := int((*c)[0]) % n
	*c = (*c)[1:]
	return chosen
}

func (c *choices) rarely() bool { return c.below(5) == 4 }

func pick[T any](c *choices, from ...T) T { return from[c.below(len(from))] }

var (
	fuzzedDistros   = []config.Distro{config.Kubeadm, config.K0s, config.K3s}
	fuzzedProviders = []config.Provider{config.DockerProvider, config.SSHProvider}

	// readBack has the fields that rendering looks at after the user's patches, by kind or distribution.
	readBack = map[string]string{
		"ClusterConfiguration": `networking networking/podSubnet networking/serviceSubnet networking/dnsDomain etcd
			etcd/external etcd/local etcd/local/extraArgs apiServer/certSANs apiServer/extraArgs scheduler/extraArgs
			controllerManager/extraArgs controllerManager/extraArgs/cluster-cidr dns/disabled proxy/disabled featureGates
			controllerManager/extraArgs/node-cidr-mask-size controllerManager/extraArgs/node-cidr-mask-size-ipv6 kind`,
		"InitConfiguration": `bootstrapTokens localAPIEndpoint localAPIEndpoint/advertiseAddress localAPIEndpoint/bindPort
			nodeRegistration nodeRegistration/name nodeRegistration/taints nodeRegistration/kubeletExtraArgs skipPhases
			nodeRegistration/kubeletExtraArgs/register-with-taints patches patches/directory kind apiVersion`,
		"JoinConfiguration": `controlPlane controlPlane/localAPIEndpoint discovery discovery/timeout timeouts kind
			nodeRegistration nodeRegistration/name nodeRegistration/kubeletExtraArgs/node-labels`,
		"KubeletConfiguration":   `registerWithTaints authentication authentication/x509 featureGates evictionHard`,
		"KubeProxyConfiguration": `mode conntrack`,
		"k0s": `spec spec/api spec/api/sans spec/api/port spec/api/extraArgs spec/network spec/network/podCIDR spec/images
			spec/network/serviceCIDR spec/network/provider spec/network/dualStack spec/network/dualStack/enabled
			spec/network/dualStack/IPv6podCIDR spec/network/primaryAddressFamily spec/network/kubeProxy
			spec/featureGates spec/workerProfiles spec/storage`,
		"k3s": `cluster-cidr service-cidr cluster-cidr+ cluster-domain disable disable+ flannel-backend kubelet-arg tls-san
			node-taint https-listen-port disable-kube-proxy disable-cloud-controller data-dir`,
	}
	awkwardValues = strings.Fields(`null "" true 0 -1 24 33 129 1e99 "x" "IPv6" "," "a=b:c" [] {} [null] [[]] ["x"] [{}]
		{"a":null} [{"name":"default","values":null}] [{"name":"A"},{"name":"A"}] [{"name":{}}] "10.1.0.0/16" "0.0.0.0/0"
		"10.1.0.1/32" "fd00:1::/56" "::/0" "10.1.0.0/16,fd00:1::/56" "10.1.0.0/16,10.2.0.0/16" "::ffff:10.1.0.0/112"`)
)

func (c *choices) field(of string) (path string, value json.RawMessage) {
	return pick(c, strings.Fields(readBack[of])...), json.RawMessage(pick(c, awkwardValues...))
}

func (c *choices) overlay(of string) patch.Object {
	path, value := c.field(of)
	return patch.At(value, strings.Split(path, "/")...)
}

func asJSON(value any) string {
	text, _ := json.Marshal(value) // All values here are plain.
	return string(text)
}

func (c *choices) kubeadmPatches() (merges []string, operations []config.PatchJSON6902) {
	for range pick(c, 0, 0, 1, 2) {
		kind := pick(c, "Cluster", "Cluster", "Init", "Join", "Kubelet", "KubeProxy") + "Configuration"
		target := config.PatchJSON6902{Kind: kind}
		if c.rarely() {
			target.Group, target.Version = "kubeadm.k8s.io", pick(c, "v1beta2", "v1beta3", "v1beta4")
		}
		if c.rarely() {
			path, value := c.field(kind)
			target.Patch = fmt.Sprintf(`[{"op": %q, "path": "/%s", "value": %s}]`, pick(c, "add", "add", "remove"), path, value)
			operations = append(operations, target)
			continue
		}
		merge := c.overlay(kind)
		merge["kind"] = kind
		if target.Group != "" {
			merge["apiVersion"] = target.Group + "/" + target.Version
		}
		merges = append(merges, asJSON(merge))
	}
	return merges, operations
}

func (c *choices) subnets(family config.IPFamily, v4, v6 string) string {
	if c.rarely() {
		v4 = pick(c, "10.7.0.1/32", "10.7.0.9/24", "128.0.0.0/1", "255.255.255.0/24")
		v6 = pick(c, "fd07::1/128", "fd07::/64", "8000::/1", "::ffff:10.7.0.0/112")
	}
	switch family {
	case config.IPv4:
		return pick(c, "", v4)
	case config.IPv6:
		return pick(c, "", v6)
	}
	return pick(c, "", v4+","+v6, v6+", "+v4, v4, v6)
}

func (c *choices) cluster(distro config.Distro, provider config.Provider) *config.Cluster {
	family := pick(c, config.IPv4, config.DualStack, config.IPv6)
	desired := &config.Cluster{
		Kind: config.Kind, APIVersion: config.APIVersion, Distro: distro, Provider: provider, NoTuning: c.rarely(),
		FeatureGates:    pick(c, nil, map[string]bool{"A": true}),
		RuntimeConfig:   pick(c, nil, map[string]string{"api/all": "true"}),
		ImageRepository: pick(c, "", "registry.example:5000"),
		Networking: config.Networking{
			IPFamily: family, DisableDefaultCNI: c.rarely(),
			KubeProxyMode: pick(c, "", config.NFTablesProxy, config.IPVSProxy, config.NoProxy),
			PodSubnet:     c.subnets(family, "10.8.0.0/16", "fd08::/56"),
			ServiceSubnet: c.subnets(family, "10.9.0.0/16", "fd09::/112"),
		},
	}
	if provider == config.SSHProvider {
		desired.ControlPlaneEndpoint = pick(c, "", "", "api.example:443", "[2001:db8::9]:6443")
	}
	if distro == config.Kubeadm {
		desired.KubeadmConfigPatches, desired.KubeadmConfigPatchesJSON6902 = c.kubeadmPatches()
	} else {
		desired.DistroContainerd = pick(c, config.SeparateContainerd, config.EmbeddedContainerd)
		desired.DistroConfig = config.Document(pick(c, "", asJSON(c.overlay(string(distro)))))
	}
	const cp, worker = config.ControlPlane, config.Worker
	for i, role := range pick(c, [][]config.Role{{cp}, {cp, worker}, {worker, cp}, {cp, cp, worker}}...) {
		n := config.Node{Role: role}
		if c.rarely() {
			n.Labels, n.Taints = map[string]string{"a": "b"}, []config.Taint{{Key: "a", Effect: "NoExecute"}}
		}
		if provider == config.SSHProvider {
			n.SSH.Host = fmt.Sprintf("host%d.invalid", i)
		}
		if distro == config.Kubeadm && c.rarely() {
			n.KubeadmConfigPatches, n.KubeadmConfigPatchesJSON6902 = c.kubeadmPatches()
		}
		desired.Nodes = append(desired.Nodes, n)
	}
	return desired
}

// plans reports whether a config was accepted. One that was must have a rendered config for each node.
func plans(t *testing.T, desired *config.Cluster, version string) bool {
	defer func() {
		if cause := recover(); cause != nil {
			t.Fatalf("%v\nwith Kubernetes %q and %s\n%s", cause, version, asJSON(desired), debug.Stack())
		}
	}()
	plan, err := new(cluster.Manager).PlanCreate(desired, cluster.CreateOptions{KubernetesVersion: version})
	if err != nil {
		return false
	}
	if len(plan.Nodes) != len(desired.WithDefaults().Nodes) {
		t.Fatalf("got %d nodes for %s", len(plan.Nodes), asJSON(desired))
	}
	for _, n := range plan.Nodes {
		rendered := n.DistroConfig
		if rendered == "" || strings.Contains(rendered, "invalid IP") || strings.Contains(rendered, "invalid Prefix") {
			t.Fatalf("%s renders as\n%s", asJSON(desired), n.DistroConfig)
		}
	}
	return true
}

func (c *choices) plans(t *testing.T, distro config.Distro, provider config.Provider) bool {
	version := pick(c, "", "", "1.35", "1.30")
	return plans(t, c.cluster(distro, provider), version)
}

func randomChoices(random *rand.Rand) choices {
	made := make(choices, 96)
	for i := range made {
		made[i] = byte(random.Uint32())
	}
	return made
}

func TestGeneratedConfigsArePlannedOrRefused(t *testing.T) {
	t.Setenv("KINDLIKE_SOURCE", "")
	const rounds = 10
	random := rand.New(rand.NewPCG(1, 2))
	for _, distro := range fuzzedDistros {
		for _, provider := range fuzzedProviders {
			planned := 0
			for range rounds {
				if c := randomChoices(random); c.plans(t, distro, provider) {
					planned++
				}
			}
			if planned < rounds/10 {
				t.Errorf("%s on %s: only %d of %d configs got as far as a plan", distro, provider, planned, rounds)
			}
		}
	}
}

func FuzzPlan(f *testing.F) {
	f.Setenv("KINDLIKE_SOURCE", "")
	random := rand.New(rand.NewPCG(3, 4))
	for range 8 {
		f.Add([]byte(randomChoices(random)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c := choices(data)
		c.plans(t, pick(&c, fuzzedDistros...), pick(&c, fuzzedProviders...))
	})
}
