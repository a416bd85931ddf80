package rewind

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

const (
	proxy       = "daemonsets/kube-system/kube-proxy"
	proxyConfig = "configmaps/kube-system/kube-proxy"
	apiService  = "services/specs/default/kubernetes"
)

func holding(text string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Data: map[string]string{"a": text}}
}

func serviceAt(address string) *corev1.Service {
	return &corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: address, ClusterIPs: []string{address}}}
}

// pristine has its name in all that is particular to it.
func pristine(name string) *cluster {
	c := newCluster()
	c.create(apiService, serviceAt("10.96.0.1"))
	c.create(proxyConfig, holding(name+":6443"))
	c.create("configmaps/default/kube-root-ca.crt", holding(name))
	c.create("storageclasses/standard", &storagev1.StorageClass{})
	c.write("secrets/kube-system/own", []byte("k8s:enc:"+name))
	c.write("example.com/widgets/own", []byte(`{"metadata":{"generation":1}}`))
	template := corev1.PodTemplateSpec{Spec: podSpec("v1", "kube-proxy")}
	template.Spec.Containers[0].Args = []string{name + ":6443"}
	c.create(proxy, &appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{Template: template}})
	c.create("controllerrevisions/kube-system/kube-proxy-"+name, &appsv1.ControllerRevision{}, proxy)
	return c
}

// cloned also checks that nothing of the other cluster's identity is in the target.
func cloned(t *testing.T, change func(*cluster)) (clone Clone, target objects.Set, lost []string) {
	theirs := pristine("theirs")
	clone = Clone{Theirs: theirs.saved(), Ours: pristine("new").set, TheirEndpoint: "theirs:6443", OurEndpoint: "new:6443"}
	change(theirs)
	clone.Saved = theirs.saved()
	target, lost, err := clone.Target()
	if err != nil {
		t.Fatal(err)
	}
	for key, o := range target {
		if bytes.Contains(o.Value, []byte("theirs")) {
			t.Errorf("%s has the other cluster's identity", key)
		}
	}
	return clone, target, lost
}

func TestCloneCarriesOverChanges(t *testing.T) {
	clone, target, lost := cloned(t, func(c *cluster) {
		edit(c, "configmaps/kube-system/coredns", func(m *corev1.ConfigMap) { m.Data["a"] = "edited" })
		edit(c, proxyConfig, func(m *corev1.ConfigMap) { m.Data["a"] += " edited" })
		edit(c, "namespaces/default", func(n *corev1.Namespace) { n.Labels = map[string]string{"a": "b"} })
		edit(c, proxy, func(d *appsv1.DaemonSet) {
			d.Spec.Template.Spec.Containers[0].Image = "v2"
			d.Generation++
			d.Status.NumberReady = 7
		})
		c.remove("storageclasses/")
		c.write("example.com/widgets/own", []byte(`{"metadata":{"generation":2}}`))
		c.write("secrets/kube-system/own", []byte("k8s:enc:theirs, edited"))
	})
	data := func(key string) string { return objects.As[*corev1.ConfigMap](target[key]).Data["a"] }
	expect(t, "CoreDNS", data("configmaps/kube-system/coredns"), "edited")
	expect(t, "kube-proxy", data(proxyConfig), "new:6443 edited")
	expect(t, "label", target["namespaces/default"].Meta().Labels["a"], "b")
	expect(t, "StorageClass", target["storageclasses/standard"], nil)
	expect(t, "lost", fmt.Sprint(lost), "[widgets.example.com own secrets kube-system/own]")
	d := objects.As[*appsv1.DaemonSet](target[proxy])
	main := d.Spec.Template.Spec.Containers[0]
	expect(t, "DaemonSet", fmt.Sprint(main.Image, main.Args, d.Generation, d.Status.NumberReady), "v2[new:6443] 1 0")
	expect(t, "its UID", d.UID, clone.Ours[proxy].Meta().UID)
}

func TestCloneKeepsUsersObjects(t *testing.T) {
	clone, target, _ := cloned(t, func(c *cluster) {
		c.deploy("default/web")
		c.bind("data", "data")
		c.create("services/specs/default/web", serviceAt("10.96.3.4"))
		c.createCustom("example.com/widgets/default/a", "{}")
		c.create("configmaps/default/owned", holding(""), "namespaces/default")
		edit(c, "configmaps/default/owned", func(m *corev1.ConfigMap) { m.OwnerReferences[0].Controller = nil })
		c.create("secrets/default/token", &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{corev1.ServiceAccountNameKey: "a"}},
			Type:       corev1.SecretTypeServiceAccountToken,
			Data:       map[string][]byte{"token": []byte("theirs"), "ca.crt": []byte("theirs")},
		})
		for _, key := range []string{
			"secrets/kube-system/kubeadm-certs", "secrets/kube-system/bootstrap-token-a", "certificatesigningrequests/a",
			"configmaps/other/kube-root-ca.crt", "clustertrustbundles/kubernetes.io:kube-apiserver-serving:a", "minions/a",
		} {
			c.create(key, holding("theirs"))
		}
		c.create(proxyConfig, holding("theirs:6443"))
	})
	expect(t, "new objects", len(target)-len(clone.Ours), 11)
	for key, o := range target {
		if clone.Ours[key] == nil && o.Name() != "owned" && o.Name() != "token" {
			expect(t, key, string(o.Value), string(clone.Saved[key].Value))
		}
	}
	owner := target["configmaps/default/owned"].Meta().OwnerReferences[0]
	expect(t, "owner", owner.UID, clone.Ours["namespaces/default"].Meta().UID)
}

func TestCloneRemovesDependents(t *testing.T) {
	_, target, _ := cloned(t, func(c *cluster) {
		for _, start := range []string{"deployments/", "daemonsets/", "replicasets/", "controllerrevisions/", "pods/"} {
			c.remove(start)
		}
	})
	expect(t, "dependents", len(target.Of(pods))+len(target.Of("replicasets"))+len(target.Of("controllerrevisions")), 0)
}

func TestCloneRefusesOtherServiceRange(t *testing.T) {
	ours := pristine("new")
	ours.create(apiService, serviceAt("10.100.0.1"))
	_, _, err := Clone{Saved: pristine("theirs").set, Ours: ours.set}.Target()
	expect(t, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), "networking.serviceSubnet"), true)
}
