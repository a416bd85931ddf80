package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

func planOf(t *testing.T, text, version string) (*cluster.Plan, error) {
	t.Setenv("KINDLIKE_SOURCE", "")
	desired, err := config.Parse(strings.NewReader(text), "c.yaml")
	if err != nil {
		return nil, err
	}
	return new(cluster.Manager).PlanCreate(desired, cluster.CreateOptions{KubernetesVersion: version})
}

// The corpus is other projects' files, so it is kept beside the repository and not in it.
func TestConfigsOfPublicProjects(t *testing.T) {
	dir := os.Getenv("KINDLIKE_TEST_CONFIGS")
	if dir == "" {
		t.Skip("KINDLIKE_TEST_CONFIGS names no folder of configs")
	}
	paths, _ := filepath.Glob(filepath.Join(dir, "*.yaml"))
	if len(paths) == 0 {
		t.Fatalf("there are no configs in %s", dir)
	}
	faults := map[string]string{
		"04-ha-ingress.yaml":         "the host port 80/TCP is already taken by nodes[0]",
		"25-ks-devops-json6902.yaml": "the oldest that kindlike boots is 1.25",
		"55-skywalking.yaml":         "the oldest that kindlike boots is 1.25",
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err == nil {
			_, err = planOf(t, string(text), "")
		}
		if fault := faults[filepath.Base(path)]; (err == nil) != (fault == "") || !strings.Contains(fmt.Sprint(err), fault) {
			t.Errorf("%s: want %q, got %v", path, fault, err)
		}
	}
}

func TestPatches(t *testing.T) {
	const (
		beta2 = "apiVersion: kubeadm.k8s.io/v1beta2\\n"
		beta3 = "apiVersion: kubeadm.k8s.io/v1beta3\\n"
		beta4 = "apiVersion: kubeadm.k8s.io/v1beta4\\n"
	)
	for name, test := range map[string]struct {
		config, version string
		// has and lacks are about the last node's configs, with their white space folded.
		has, lacks       []string
		warning, failure string
	}{
		"old flags are converted, and merge by name": {
			config: `kubeadmConfigPatches: ["` + beta3 + `kind: ClusterConfiguration\nmetadata: {name: config}\n` +
				`apiServer: {timeoutForControlPlane: 1m}\n` +
				`controllerManager: {extraArgs: {v: 4, kube-api-qps: null}}"]`,
			has:     []string{`- name: v value: "4"`, "enable-hostpath-provisioner"},
			lacks:   []string{"kube-api-qps", "metadata", "timeoutForControlPlane", "v1beta3"},
			warning: "use --timeout",
		},
		"new flags are converted for an old kubeadm": {
			config:  `kubeadmConfigPatches: ["kind: ClusterConfiguration\nscheduler: {extraArgs: [{name: v, value: '4'}]}"]`,
			version: "1.30", has: []string{` v: "4"`},
		},
		"a patch for the format in use takes the place of its older twin": {
			config: `kubeadmConfigPatches: ["` + beta3 + `kind: ClusterConfiguration\nimageRepository: old", ` +
				`"` + beta4 + `kind: ClusterConfiguration\nclusterName: new"]`,
			has: []string{"clusterName: new"}, lacks: []string{"imageRepository"},
		},
		"a v1beta2 patch is ignored": {
			config: `kubeadmConfigPatches: ["` + beta2 + `kind: ClusterConfiguration\napiServer: {extraArgs: {gone: x}}"]`,
			lacks:  []string{"gone"},
			warning: "c.yaml:3: kubeadmConfigPatches[0]: the ClusterConfiguration patch has no effect: " +
				"it is for kubeadm.k8s.io/v1beta2",
		},
		"and so is an older one, with an old kubeadm": {
			config: `nodes: [{kubeadmConfigPatches: ["apiVersion: kubeadm.k8s.io/v1alpha3\nkind: InitConfiguration\n` +
				`nodeRegistration: {name: gone}"]}]`,
			version: "1.30", lacks: []string{"gone"},
			warning: "nodes[0].kubeadmConfigPatches[0]: the InitConfiguration patch has no effect",
		},
		"a v1beta2 JSON patch is named even beside a newer twin": {
			config: `kubeadmConfigPatchesJSON6902:
- {group: kubeadm.k8s.io, version: v1beta2, kind: ClusterConfiguration, patch: "[{op: add, path: /gone, value: x}]"}
- {group: kubeadm.k8s.io, version: v1beta4, kind: ClusterConfiguration, patch: "[]"}`,
			lacks:   []string{"gone"},
			warning: "c.yaml:4: kubeadmConfigPatchesJSON6902[0]: the ClusterConfiguration patch has no effect",
		},
		"lists with every item commented out change nothing": {
			config: `kubeadmConfigPatches: ["kind: ClusterConfiguration\napiServer:\n  certSANs:\n  # - a\n` +
				`controllerManager:\n  extraArgs:",
  "kind: InitConfiguration\nnodeRegistration:\n  kubeletExtraArgs:"]`,
			version: "1.36", has: []string{"- localhost", "enable-hostpath-provisioner", "node-ip"},
		},
		"but null flags delete up to 1.35, as in kind": {
			config: `kubeadmConfigPatches: ["kind: ClusterConfiguration\napiServer: {certSANs: null}\n` +
				`controllerManager: {extraArgs: null}"]`,
			version: "1.35", has: []string{"- localhost"}, lacks: []string{"enable-hostpath-provisioner"},
		},
		"a JSON patch finds the fields that only kind's documents have": {
			config: `kubeadmConfigPatchesJSON6902:
- {kind: InitConfiguration, patch: "[{op: replace, path: /skipPhases/0, value: addon/coredns}]"}
- {kind: ClusterConfiguration, patch: "[{op: test, path: /metadata/name, value: config}]"}`,
			has: []string{"skipPhases: - addon/coredns "}, lacks: []string{"metadata"},
		},
		"certSANs are added to": {
			config: `kubeadmConfigPatches: ["kind: ClusterConfiguration\napiServer: {certSANs: [localhost, extra]}"]`,
			has:    []string{"- localhost - 127.0.0.1 - kind-external-load-balancer - 192.0.2.1 - extra "},
		},
		"the order is cluster merge, cluster JSON, node merge, node JSON": {
			config: `kubeadmConfigPatches: ["kind: KubeletConfiguration\nclusterDNS: [a]\nmaxPods: 1"]
kubeadmConfigPatchesJSON6902:
- kind: KubeletConfiguration
  patch: "[{op: add, path: /clusterDNS/-, value: b}, {op: replace, path: /maxPods, value: 2}]"
nodes:
- kubeadmConfigPatches: ["kind: KubeletConfiguration\nmaxPods: 3"]
  kubeadmConfigPatchesJSON6902:
  - {kind: KubeletConfiguration, patch: "[{op: copy, from: /maxPods, path: /podsPerCore}]"}`,
			has: []string{"clusterDNS: - a - b", "podsPerCore: 3"},
		},
		"a further control plane takes join patches, and the first one's cluster patches": {
			config: `nodes: [{kubeadmConfigPatches: ["kind: ClusterConfiguration\nclusterName: first"]}, ` +
				`{kubeadmConfigPatches: ["kind: JoinConfiguration\nnodeRegistration: {name: second}"]}]`,
			has: []string{"clusterName: first", "name: second"},
		},
		"a twin at the top counts for a node": {
			config: `kubeadmConfigPatches: ["` + beta4 + `kind: ClusterConfiguration"]` + "\n" +
				`nodes: [{kubeadmConfigPatches: ["` + beta3 + `kind: ClusterConfiguration\nimageRepository: old"]}]`,
			lacks: []string{"imageRepository"},
		},
		"merge keys": {
			config: `kubeadmConfigPatches: ["kind: ClusterConfiguration\napiServer: {extraArgs: &a {v: 1, b: c}}\n` +
				`scheduler: {extraArgs: {<<: *a, v: 2}}"]`,
			has: []string{`value: c - name: v value: "2"`},
		},
		"our token and taints outlast a patch": {
			config: `kubeadmConfigPatches: ["kind: InitConfiguration\nbootstrapTokens: [{token: theirs}]\n` +
				`nodeRegistration: {taints: null}"]`,
			has: []string{"- token: '[removed by kindlike]' - description:", "taints: []"},
		},
		"a worker has its own kubelet settings, and no token": {
			config: `nodes: [{}, {role: worker, kubeadmConfigPatches: ["kind: KubeletConfiguration\nmaxPods: 7", ` +
				`"kind: JoinConfiguration\nnodeRegistration: {name: w}"]}]`,
			has: []string{"maxPods: 7", "name: w "}, lacks: []string{"JoinConfiguration", "token"},
		},
		"a worker that is told how to discover the cluster runs kubeadm join": {
			config: `nodes: [{}, {role: worker, kubeadmConfigPatches: ["kind: JoinConfiguration\n` +
				`discovery: {tlsBootstrapToken: theirs}"]}]`,
			has: []string{"JoinConfiguration", "tlsBootstrapToken: '[removed by kindlike]'"},
		},
		"noTuning": {config: "noTuning: true", has: []string{"enable-hostpath-provisioner"},
			lacks: []string{"ECDSA", "leader-elect", "qps", "minSyncPeriod"}},
		"noTuning with old kubeadm": {config: "noTuning: true", version: "1.30", lacks: []string{"ECDSA"}},
		"noTuning on a worker": {config: "noTuning: true\nnodes: [{}, {role: worker}]",
			has: []string{"JoinConfiguration"}},
		"no kind": {config: `kubeadmConfigPatches: ["a: b"]`, warning: "its kind must be one of"},
		"a JSON patch for a pinned image's containerd": {
			config: "nodes: [{image: 'kindest/node:v1.33.1'}]\n" +
				`containerdConfigPatchesJSON6902: ["[{op: remove, path: /proxy_plugins}]"]`, warning: "may differ",
		},
		"a patch for a newer format": {
			config: `kubeadmConfigPatches: ["` + beta4 + `kind: ClusterConfiguration"]`, version: "1.30",
			warning: "this cluster uses kubeadm.k8s.io/v1beta3",
		},
		"an init patch on a worker": {
			config:  `nodes: [{}, {role: worker, kubeadmConfigPatches: ["kind: InitConfiguration"]}]`,
			warning: "c.yaml:3: nodes[1].kubeadmConfigPatches[0]: the InitConfiguration patch has no effect",
		},
		"a proxy patch with no proxy": {
			config:  "networking: {kubeProxyMode: none}\n" + `kubeadmConfigPatches: ["kind: KubeProxyConfiguration"]`,
			warning: "there is no kube-proxy",
		},
		"a JSON patch that does not fit": {
			config:  `kubeadmConfigPatchesJSON6902: [{kind: ClusterConfiguration, patch: "[{op: remove, path: /nothing}]"}]`,
			failure: "c.yaml:3: kubeadmConfigPatchesJSON6902[0]: the patch does not fit",
		},
		"a subnet that a patch makes too small": {
			config: "nodes: [{}, {role: worker}]\n" +
				`kubeadmConfigPatches: ["kind: ClusterConfiguration\nnetworking: {podSubnet: 10.1.0.0/24}"]`,
			failure: "has room for 1 ranges of /24, and there are 2 nodes",
		},
		"containerd keeps its numbers and the rest of its config": {
			config: `containerdConfigPatches: ["[debug]\nuid = 5\nratio = 0.5"]`,
			has:    []string{"uid = 5 ", "ratio = 0.5", "SystemdCgroup = true", "version = 2 "},
		},
		"containerd of another version": {config: `containerdConfigPatches: ["version = 3\nroot = '/x'"]`,
			lacks:   []string{"/x"},
			warning: "is for version 3"},
	} {
		t.Run(name, func(t *testing.T) {
			plan, err := planOf(t, "kind: Cluster\napiVersion: kindlike/v1alpha1\n"+test.config, test.version)
			if (err == nil) != (test.failure == "") || !strings.Contains(fmt.Sprint(err), test.failure) {
				t.Fatalf("want the failure %q, got %v", test.failure, err)
			}
			if err != nil {
				return
			}
			warnings := strings.Join(plan.Warnings, "\n")
			if (warnings == "") != (test.warning == "") || !strings.Contains(warnings, test.warning) {
				t.Errorf("want the warning %q, got %q", test.warning, warnings)
			}
			last := plan.Nodes[len(plan.Nodes)-1]
			got := strings.Join(strings.Fields(last.DistroConfig+last.ContainerdConfig), " ")
			for i, part := range append(test.has, test.lacks...) {
				if desired := i < len(test.has); strings.Contains(got, part) != desired {
					t.Errorf("%q: want present=%v in:\n%s", part, desired, got)
				}
			}
		})
	}
}

func TestDeadlinesFollowALongTimeout(t *testing.T) {
	t.Setenv("KINDLIKE_SOURCE", "")
	for timeout, want := range map[time.Duration][]string{
		15 * time.Minute: {"lease-duration value: 45s", "retry-period value: 1s"},
		45 * time.Minute: {"lease-duration value: 315s", "renew-deadline value: 280s", "retry-period value: 7s",
			"runtimeRequestTimeout: 840s"},
		24 * time.Hour: {"lease-duration value: 450s"},
	} {
		plan, err := new(cluster.Manager).PlanCreate(nil, cluster.CreateOptions{Timeout: timeout})
		if err != nil {
			t.Fatal(err)
		}
		got := strings.Join(strings.Fields(plan.Nodes[0].DistroConfig), " ")
		for _, part := range want {
			if !strings.Contains(got, part) {
				t.Errorf("with %v, %q is not in:\n%s", timeout, part, got)
			}
		}
	}
}
