package render

import (
	"encoding/json"
	"errors"
	"reflect"

	"github.com/kindlike/kindlike/pkg/internal/input/patch"
)

// CAPath is where a kubelet finds the CA of its clients.
const CAPath = "/etc/kubernetes/pki/ca.crt"

// needsJoin reports whether a worker has to run "kubeadm join". A host needs its preflight
// checks, and a patch may have said how to discover the cluster.
func (d defaults) needsJoin(join patch.Object) (bool, error) {
	unpatched, err := patch.Convert[patch.Object](d.join())
	return d.Config.NoTuning || !d.SharedKernel || !reflect.DeepEqual(join["discovery"], unpatched["discovery"]), err
}

// joiningWorker gives the node's own kubelet settings as a patch, because kubeadm takes the rest from the cluster.
func (d defaults) joiningWorker(n Node, join, kubelet patch.Object) (Node, error) {
	shared, err := d.patched(d.kubelet(), d.first.Index)
	if err != nil {
		return Node{}, err
	}
	own, diffErr := patch.Diff(shared, kubelet)
	n.Joins = true
	n.PatchFiles = append(n.PatchFiles, patchFile("kubeletconfiguration", "merge", json.RawMessage(own)))
	n.Config, err = stream(join)
	return n, errors.Join(diffErr, err)
}

// certifiedWorker is handed its certificate, as a control plane is, so kubeadm has only to set its kubelet up.
func (d defaults) certifiedWorker(n Node, init, kubelet patch.Object) (Node, error) {
	cluster, _, err := d.clusterDocument()
	if err != nil {
		return Node{}, err
	}
	for _, component := range []string{"apiServer", "controllerManager", "scheduler", "etcd"} {
		cluster = without(cluster, component)
	}
	// Another kubeadm has other gates.
	if d.member.Version.Minor != d.first.Version.Minor {
		cluster = without(cluster, "featureGates")
	}
	// kubeadm would take a CA that lacks its key for an external one, and demand a control plane's certificates.
	cluster = withValue(cluster, "/etc/kindlike/no-keys", "certificatesDir")
	if patch.Get(kubelet, "authentication", "x509", "clientCAFile") == nil {
		kubelet = withValue(kubelet, CAPath, "authentication", "x509", "clientCAFile")
	}
	n.documents = []patch.Object{without(init, "bootstrapTokens"), cluster, kubelet}
	n.Config, err = stream(n.documents...)
	return n, err
}
