package cluster_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestDistros(t *testing.T) {
	for name, test := range map[string]struct {
		config string
		// has is about the first node's config, with its white space folded.
		has     []string
		message string
	}{
		"kubeadm's patches are refused by name": {
			config:  "distro: k0s\n" + `nodes: [{kubeadmConfigPatches: ["kind: InitConfiguration"]}]`,
			message: "c.yaml:4: nodes[0].kubeadmConfigPatches: is only for the distro kubeadm",
		},
		"and kubeadm refuses the others' fields": {config: "distroBinary: k0s",
			message: "distroBinary: is only for the distro k0s or k3s"},
		"dynamic config is k0s's": {config: "distro: k3s\ndynamicConfig: true",
			message: "dynamicConfig: is only for the distro k0s"},
		"an unknown one":         {config: "distro: rke", message: `"rke" is not one of`},
		"an alias inside itself": {config: "distro: k3s\ndistroConfig: &a {a: *a}", message: "alias"},
		"a key that is ours": {
			config:  "distro: k0s\ndistroConfig:\n  spec:\n    storage: {type: kine}",
			message: "c.yaml:6: distroConfig.spec.storage.type: cannot be set",
		},
		"a value of the wrong type": {config: "distro: k0s\ndistroConfig: {spec: {api: {port: high}}}",
			message: "distroConfig: is not as k0s's ClusterConfig has it"},
		"k0s adds to lists and flags": {
			config: "distro: K0S\nfeatureGates: {A: true}\nimageRepository: r.example/x\n" +
				"distroConfig: {spec: {api: {sans: [extra], extraArgs: {v: 4}}, " +
				"featureGates: [{name: B, enabled: true}], workerProfiles: [{name: default, values: {maxPods: 9}}]}}",
			has: []string{"- 192.0.2.1 - extra ", `v: "4"`, "name: A - enabled: true name: B",
				"maxPods: 9", "cgroupRoot: /kubelet", "repository: r.example/x"},
		},
		"k0s takes text too": {config: "distro: k0s\ndistroConfig: |\n  spec: {network: {clusterDomain: other}}",
			has: []string{"clusterDomain: other"}},
		"k0s with IPv6 alone": {
			config: "distro: k0s\nnetworking: {ipFamily: ipv6}",
			has:    []string{"IPv6SingleStack=true", "serviceCIDR: fd00:10:96::/108", "externalAddress: 2001:db8::1 "},
		},
		"k0s in dual-stack with one pod subnet": {
			config:  "distro: k0s\nnetworking: {ipFamily: dual, podSubnet: 10.244.0.0/16}",
			message: `c.yaml:4: networking.podSubnet: "10.244.0.0/16" is of one family`,
		},
		"k0s in dual-stack with one service subnet": {
			config: "distro: k0s\nnetworking: {ipFamily: dual, serviceSubnet: 'fd00:1::/108'}", message: "k0s needs both",
		},
		"k0s on hosts": {config: "distro: k0s\nprovider: ssh\nnodes: [{ssh: {host: a}}]",
			has: []string{"externalAddress: 127.0.0.1:7443"}},
		"two pod networks": {
			config:  "distro: k0s\nnetworking: {disableDefaultCNI: true}\ndistroConfig: {spec: {network: {provider: calico}}}",
			message: "keep one of the two",
		},
		"k3s in dual-stack, with no proxy": {
			config: "distro: k3s\nnetworking: {ipFamily: dual, kubeProxyMode: none, serviceSubnet: 'fd00:1::/112,10.9.0.0/16'}",
			has: []string{"cluster-cidr: fd00:10:244::/56,10.244.0.0/16", "node-ip: 2001:db8::2,192.0.2.2",
				"disable-kube-proxy: true"},
		},
		"k3s adds where a key ends in +": {config: "distro: k3s\ndistroConfig: {disable+: coredns}",
			has: []string{"- traefik - coredns"}},
		"a key that k3s may not know": {config: "distro: k3s\ndistroConfig: {disabel: x}",
			message: "c.yaml:4: distroConfig.disabel: is no key"},
		"k3s's join is ours": {config: "distro: k3s\ndistroConfig: {token: x}",
			message: "distroConfig.token: cannot be set"},
		"k3s has no nested settings": {config: "distro: k3s\ndistroConfig: {etcd: {a: b}}",
			message: "k3s has no nested settings"},
		"and so does its registry": {config: "distro: k3s\ndistroConfig: {embedded-registry: true}",
			message: "embedded-registry: works only with the embedded"},
		"a key for the embedded containerd": {config: "distro: k3s\ndistroConfig: {snapshotter: native}",
			message: "snapshotter: has no effect"},
		"k3s's kube-proxy looks often on hosts": {
			config: "distro: k3s\nprovider: ssh\nnodes: [{ssh: {host: a}}]",
			has:    []string{"- iptables-sync-period=5s - ipvs-sync-period=5s"},
		},
		"but no more often than the user's minimum": {
			config: "distro: k3s\nprovider: ssh\nnodes: [{ssh: {host: a}}]\n" +
				"distroConfig: {kube-proxy-arg: iptables-min-sync-period=9s}",
			has: []string{"- proxy-mode=iptables - iptables-min-sync-period=9s"},
		},
		"flannel needs k3s's containerd": {config: "distro: k3s\ndistroConfig: {flannel-backend: vxlan}",
			message: "distroContainerd: embedded"},
		"which takes no patches": {
			config:  "distro: k3s\ndistroContainerd: embedded\ncontainerdConfigPatches: ['a = 1']",
			message: "containerdConfigPatches: cannot be applied",
		},
	} {
		t.Run(name, func(t *testing.T) {
			plan, err := planOf(t, "kind: Cluster\napiVersion: kindlike/v1alpha1\n"+test.config, "")
			said, got := fmt.Sprint(err), ""
			if err == nil {
				said = strings.Join(plan.Warnings, "\n")
				got = strings.Join(strings.Fields(plan.Nodes[0].DistroConfig), " ")
			}
			if (said == "") != (test.message == "") || !strings.Contains(said, test.message) {
				t.Errorf("want the message %q, got %q", test.message, said)
			}
			for _, part := range test.has {
				if !strings.Contains(got, part) {
					t.Errorf("%q is not in:\n%s", part, got)
				}
			}
		})
	}
}
