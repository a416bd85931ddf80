package simulation

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

// One DaemonSet stands for the objects that a distribution writes from its version and settings, and that a reset
// could take back. Its image is the version, and its one argument has the feature gates.
const daemonSets, proxyName = "daemonsets", "kube-proxy"

func (w *World) proxy() corev1.Container {
	return get[*appsv1.DaemonSet](w, daemonSets, metav1.NamespaceSystem, proxyName).Spec.Template.Spec.Containers[0]
}

func (w *World) editProxy(change func(*corev1.Container)) {
	set := get[*appsv1.DaemonSet](w, daemonSets, metav1.NamespaceSystem, proxyName).DeepCopy()
	if set == nil {
		set = &appsv1.DaemonSet{}
		set.Namespace, set.Name, set.UID = metav1.NamespaceSystem, proxyName, w.newUID()
		set.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubeadm"}}
		set.Spec.Template.Spec.Containers = []corev1.Container{{Name: proxyName}}
	}
	change(&set.Spec.Template.Spec.Containers[0])
	w.put(daemonSets, set)
}

// AddonsVersion returns their minor version.
func (w *World) AddonsVersion() int {
	version, _ := kubeversion.Parse(w.proxy().Image) // We wrote it.
	return version.Minor
}
