package rewind

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

// This file says which objects are somebody else's to keep right.

const (
	pods    = "pods"
	claims  = "persistentvolumeclaims"
	volumes = "persistentvolumes"
)

// leftAlone are the beginnings of the keys that tell of the cluster's machines and processes as they are now.
var leftAlone = []string{
	objects.Nodes + "/", "csinodes/", "leases/kube-node-lease/", "masterleases/", "peerserverleases/",
	"leases/kube-system/kube-controller-manager", "leases/kube-system/kube-scheduler", "leases/kube-system/apiserver-",
	"leases/kube-system/k0s-", "leases/kube-system/k3s", "leases/k0s-autopilot/",
	"autopilot.k0sproject.io/controlnodes/", "etcd.k0sproject.io/", "k3s.cattle.io/",
	"secrets/kube-system/k3s-serving", "configmaps/kube-system/kindnet-addresses",
}

// serviceProxyName is that of the ServiceAccount through which port forwards work. They outlast a reset.
const serviceProxyName = "kindlike-services"

// isLeftAlone is true of what a reset neither deletes nor writes.
func isLeftAlone(o *objects.Object) bool {
	resource, namespace, name := o.Split()
	switch {
	case namespace == metav1.NamespaceDefault && name == "kubernetes":
		return resource == objects.Endpoints || resource == "endpointslices"
	case namespace == metav1.NamespaceSystem && strings.HasSuffix(name, ".node-password.k3s"):
		return true
	case name == serviceProxyName:
		return namespace == metav1.NamespaceSystem || strings.HasPrefix(resource, "clusterrole")
	}
	return slices.ContainsFunc(leftAlone, func(start string) bool { return strings.HasPrefix(o.Key, start) })
}

// isDerived is true of endpoints that follow from pods. They are never written: the saved ones have addresses that
// are gone, and a controller that sees a slice's generation fall takes its cache for stale, for ever.
func (r round) isDerived(o *objects.Object) bool {
	switch resource, namespace, name := o.Split(); resource {
	case "endpointslices":
		return strings.HasSuffix(o.Meta().Labels[discoveryv1.LabelManagedBy], "-controller.k8s.io")
	case objects.Endpoints:
		return r.hasSelector(namespace, name)
	}
	return false
}

// hasSelector reports whether the target has such a Service, and its endpoints follow from pods.
func (r round) hasSelector(namespace, name string) bool {
	key := objects.Services + "/" + namespace + "/" + name
	if _, known := r.selecting[key]; !known {
		service := objects.As[*corev1.Service](r.Target[key])
		r.selecting[key] = service != nil && len(service.Spec.Selector) > 0
	}
	return r.selecting[key]
}

// isMaintained is true of a live object that Kubernetes would make again for the target's, if that lacks it.
func (r round) isMaintained(o *objects.Object) bool {
	resource, namespace, name := o.Split()
	if r.isDerived(o) {
		// No controller removes the slices of a Service that has lost its selector.
		owner := ownerIn(r.Target, o)
		return resource == objects.Endpoints ||
			(owner != nil && r.hasSelector(namespace, owner.Name()) == (owner.Resource() == objects.Services))
	}
	if r.Target[o.Key] != nil || (namespace != "" && r.Target["namespaces/"+namespace] == nil) {
		return false
	}
	switch resource {
	case "replicasets", "controllerrevisions":
		return r.isAwaited(o, "")
	case "serviceaccounts":
		hasRole := r.Target["clusterrolebindings/system:controller:"+name] != nil
		if name == "default" || (namespace == metav1.NamespaceSystem && hasRole) {
			return true
		}
	case "configmaps":
		if name == "kube-root-ca.crt" {
			return true
		}
	}
	// k0s applies its stacks in the background, and only when their files change.
	return o.Meta().Labels["k0s.k0sproject.io/stack"] != ""
}

// systemManagers are the field managers of Kubernetes' own components, and of the default StorageClass.
var systemManagers = []string{
	"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "local-path-provisioner", "k0s", "k3s",
}

// bySystem reports whether one of those wrote an object last.
func bySystem(o *objects.Object) bool {
	var last metav1.ManagedFieldsEntry
	for _, entry := range o.Meta().ManagedFields {
		// Times have whole seconds. Of two that wrote within one, the user is the more careful guess.
		newer := last.Time == nil || last.Time.Before(entry.Time)
		if newer || (last.Time.Equal(entry.Time) && !slices.Contains(systemManagers, entry.Manager)) {
			last = entry
		}
	}
	// The API server allocates addresses with no manager.
	return slices.Contains(systemManagers, last.Manager) || o.Resource() == "ranges" || o.Resource() == "ipaddresses"
}

// definitionOf returns the key of a custom resource's definition, or "".
func definitionOf(o *objects.Object) string {
	group, plural, custom := strings.Cut(o.Resource(), "/")
	if !custom || slices.Contains([]string{"services", "apiextensions.k8s.io", "apiregistration.k8s.io"}, group) {
		return ""
	}
	return objects.CRDs + "/" + plural + "." + group
}

func isBeingDeleted(o *objects.Object) bool {
	if o.Resource() == volumes {
		if volume := objects.As[*corev1.PersistentVolume](o); volume != nil && volume.Status.Phase == corev1.VolumeReleased {
			return true
		}
	}
	return o.Meta().DeletionTimestamp != nil
}
