package k3s

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
)

// The keys of config.yaml, as of k3s 1.37. An agent exits at a key that it does not know.
var (
	commonKeys = strings.Fields(`
		airgap-extra-registry alsologtostderr bind-address config container-runtime-endpoint data-dir debug
		default-runtime disable-default-registry-endpoint docker enable-pprof flannel-cni-conf flannel-conf
		flannel-iface image-credential-provider-bin-dir image-credential-provider-config image-service-endpoint
		kube-proxy-arg kubelet-arg lb-server-port log node-external-dns node-external-ip node-internal-dns node-ip
		node-label node-name node-taint nonroot-devices pause-image prefer-bundled-bin private-registry
		protect-kernel-defaults resolv-conf rootless selinux server snapshotter token token-file v vmodule vpn-auth
		vpn-auth-file with-node-id`)
	serverKeys = strings.Fields(`
		advertise-address advertise-port agent-token agent-token-file apiserver-bind-address apiserver-port
		cluster-cidr cluster-dns cluster-domain cluster-init cluster-reset cluster-reset-restore-path datastore-cafile
		datastore-certfile datastore-endpoint datastore-keyfile default-local-storage-path disable disable-agent
		disable-apiserver disable-cloud-controller disable-controller-manager disable-etcd disable-helm-controller
		disable-kube-proxy disable-network-policy disable-scheduler egress-selector-mode embedded-registry etcd-arg
		etcd-disable-snapshots etcd-expose-metrics etcd-s3 etcd-s3-access-key etcd-s3-bucket
		etcd-s3-bucket-lookup-type etcd-s3-config-secret etcd-s3-endpoint etcd-s3-endpoint-ca etcd-s3-folder
		etcd-s3-insecure etcd-s3-proxy etcd-s3-region etcd-s3-retention etcd-s3-secret-key etcd-s3-session-token
		etcd-s3-skip-ssl-verify etcd-s3-timeout etcd-snapshot-compress etcd-snapshot-dir etcd-snapshot-name
		etcd-snapshot-reconcile-interval etcd-snapshot-retention etcd-snapshot-schedule-cron flannel-backend
		flannel-external-ip flannel-ipv6-masq helm-controller-arg helm-job-image https-listen-port kine-tls
		kube-apiserver-arg kube-cloud-controller-arg kube-cloud-controller-manager-arg kube-controller-arg
		kube-controller-manager-arg kube-scheduler-arg secrets-encryption secrets-encryption-provider service-cidr
		service-node-port-range servicelb-namespace supervisor-metrics supervisor-port system-default-registry tls-san
		tls-san-security write-kubeconfig write-kubeconfig-group write-kubeconfig-mode write-kubeconfig-name`)
	agentKeys = []string{"disable-apiserver-lb"}
)

// takes reports whether a key is for a role. One that we do not know goes to servers, which only warn of it.
func takes(role config.Role, key string) bool {
	if role == config.ControlPlane {
		return !slices.Contains(agentKeys, key)
	}
	return slices.Contains(agentKeys, key) || slices.Contains(commonKeys, key)
}

// owned lists the keys that distroConfig cannot have, with the reasons.
func owned() map[string]string {
	reasons := map[string]string{}
	refuse := func(reason string, keys ...string) {
		for _, key := range keys {
			reasons[key], reasons[key+"+"] = reason, reason
		}
	}
	refuse("kindlike sets it for each node", "advertise-address", "agent-token", "agent-token-file", "cluster-init",
		"config", "node-ip", "node-name", "server", "token", "token-file", "with-node-id")
	refuse("kindlike needs every server to run all components, with etcd", "cluster-reset", "cluster-reset-restore-path",
		"datastore-endpoint", "disable-agent", "disable-apiserver", "disable-etcd", "rootless")
	refuse("kindlike needs the API and the joins on one port, on every address", "bind-address", "supervisor-port")
	refuse("kindlike reads the kubeconfig at its usual place", "write-kubeconfig")
	refuse("distroDataDir sets it", "data-dir")
	refuse("distroContainerd chooses the runtime", "container-runtime-endpoint", "docker")
	refuse("registries makes that file", "private-registry")
	return reasons
}

func checkShape(settings *config.Cluster, overlay patch.Object) (problems error) {
	for _, key := range slices.Sorted(maps.Keys(overlay)) {
		if _, nested := overlay[key].(patch.Object); nested {
			problems = errors.Join(problems, fmt.Errorf("%s: k3s has no nested settings; write a value, or a list of them",
				settings.Locate("distroConfig."+key)))
		}
	}
	return problems
}

func unknownKeys(settings *config.Cluster, overlay patch.Object) (warnings []string) {
	for _, key := range slices.Sorted(maps.Keys(overlay)) {
		if !slices.Contains(slices.Concat(commonKeys, serverKeys, agentKeys), strings.TrimSuffix(key, "+")) {
			warnings = append(warnings, settings.Locate("distroConfig."+key)+": is no key of k3s's that kindlike knows; "+
				"only servers get it, and they ignore a key that they do not know")
		}
	}
	return warnings
}
