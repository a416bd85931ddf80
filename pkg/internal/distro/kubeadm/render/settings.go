package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// Settings returns what the node's documents say, and which component each setting is for.
func (n Node) Settings() distro.Settings {
	settings := distro.Settings{}
	for _, document := range n.documents {
		kind := fmt.Sprint(document["kind"])
		// These differ from one command to the next, and matter only while it runs.
		for _, key := range []string{"apiVersion", "kind", "bootstrapTokens", "timeouts"} {
			document = without(document, key)
		}
		settings.Add(kind+".", document, func(name string) distro.Component { return componentOf(kind, name) })
	}
	// This is ours in the documents.
	settings[initKind+".patches.directory"] = distro.Setting{Value: secret.New(n.UserPatchesDir), Shown: n.UserPatchesDir}
	if slices.ContainsFunc(n.Files, func(file tarstream.File) bool { return file.Path == ImagesEnv }) {
		settings["kubelet's image service"] = distro.Setting{Component: distro.Kubelet, Shown: "kindlike's"}
	}
	return settings
}

func componentOf(kind, name string) distro.Component {
	switch kind {
	case clusterKind:
		components := map[string]distro.Component{
			"apiServer": distro.APIServer, "controllerManager": distro.ControllerManager, "scheduler": distro.Scheduler,
		}
		section, _, _ := strings.Cut(name, ".")
		return components[section]
	case initKind:
		if distro.Under(name, "nodeRegistration.kubeletExtraArgs") {
			return distro.Kubelet
		}
	case kubeletKind:
		if !distro.Under(name, "cgroupDriver", "cgroupRoot", "clusterDomain", "staticPodPath", "registerWithTaints") {
			return distro.Kubelet
		}
	case proxyKind:
		if !distro.Under(name, "mode", "clusterCIDR") {
			return distro.KubeProxy
		}
	}
	return distro.Fixed
}

// EtcdDir is etcd's data directory on a control plane.
func (n Node) EtcdDir() string {
	return cmp.Or(n.Settings()[clusterKind+".etcd.local.dataDir"].Value.Reveal(), "/var/lib/etcd")
}

// StampPatch gives a static pod an annotation, by which it can be told from the one before.
func StampPatch(pod, stamp string) tarstream.File {
	return patchFile(pod, "merge", patch.At(stamp, "metadata", "annotations", cri.SettingsAnnotation))
}

// ForceNewClusterPatch has etcd forget its other members whenever it starts.
func ForceNewClusterPatch() tarstream.File {
	return patchFile("etcd", "json", []operation{{"add", "/spec/containers/0/command/-", "--force-new-cluster"}})
}
