package rewind

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

// cluster is an etcd without controllers.
type cluster struct {
	set      objects.Set
	revision int64
}

type apiObject interface {
	runtime.Object
	metav1.Object
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var uidCount atomic.Int64

func newUID() types.UID {
	return types.UID(fmt.Sprintf("00000000-0000-0000-0000-%012x", uidCount.Add(1)))
}

func (c *cluster) copy() *cluster { return &cluster{maps.Clone(c.set), c.revision} }

func (c *cluster) saved() objects.Set { return must(objects.Parse(c.set.Encode())) }

func (c *cluster) write(key string, value []byte) {
	c.revision++
	o := &objects.Object{Key: key, Value: value, Created: c.revision, Modified: c.revision}
	if old := c.set[key]; old != nil {
		o.Created = old.Created
	}
	c.set[key] = o
}

// create makes an object anew, with the object at a key as its controller, if one is given.
func (c *cluster) create(key string, object apiObject, owner ...string) {
	_, namespace, name := (&objects.Object{Key: key}).Split()
	object.SetNamespace(namespace)
	object.SetName(name)
	object.SetUID(newUID())
	kinds, _, _ := scheme.Scheme.ObjectKinds(object)
	object.GetObjectKind().SetGroupVersionKind(kinds[0])
	for _, ownerKey := range owner {
		parent := objects.As[apiObject](c.set[ownerKey])
		reference := metav1.NewControllerRef(parent, parent.GetObjectKind().GroupVersionKind())
		object.SetOwnerReferences([]metav1.OwnerReference{*reference})
	}
	delete(c.set, key)
	c.write(key, must(objects.New(key, object)).Value)
}

func (c *cluster) createCustom(key, spec string) {
	delete(c.set, key)
	const text = `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"uid":%q},"spec":%s}`
	c.write(key, fmt.Appendf(nil, text, newUID(), spec))
}

// edit does nothing if the object is missing.
func edit[T apiObject](c *cluster, key string, change func(T)) {
	if c.set[key] != nil {
		object := objects.As[T](c.set[key])
		change(object)
		c.write(key, must(objects.New(key, object)).Value)
	}
}

func (c *cluster) remove(start string) {
	maps.DeleteFunc(c.set, func(key string, _ *objects.Object) bool { return strings.HasPrefix(key, start) })
}

func podSpec(image, configMap string) corev1.PodSpec {
	source := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: configMap}}
	return corev1.PodSpec{
		Containers: []corev1.Container{{Name: "main", Image: image}},
		Volumes:    []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: source}}},
	}
}

// deploy makes a Deployment such as "default/web" with two pods, which mount a ConfigMap of its name.
func (c *cluster) deploy(path string) {
	c.create("configmaps/"+path, &corev1.ConfigMap{Data: map[string]string{"a": "b"}})
	c.create("deployments/"+path, &appsv1.Deployment{})
	c.roll(path, "v1")
}

func (c *cluster) roll(path, image string) {
	_, name, _ := strings.Cut(path, "/")
	template := corev1.PodTemplateSpec{Spec: podSpec(image, name)}
	edit(c, "deployments/"+path, func(d *appsv1.Deployment) {
		d.Spec.Template = template
		d.Generation++
		d.Status.ObservedGeneration = d.Generation
		c.remove("pods/" + path + "-")
		replicas := &appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Template: template}}
		c.create("replicasets/"+path+"-"+image, replicas, "deployments/"+path)
		c.addPods(path+"-"+image, 2)
	})
}

func (c *cluster) addPods(replicaSet string, count int) {
	owner := objects.As[*appsv1.ReplicaSet](c.set["replicasets/"+replicaSet])
	for i := 0; owner != nil && i < count; i++ {
		id := fmt.Sprint(uidCount.Add(1))
		spec := *owner.Spec.Template.Spec.DeepCopy()
		spec.NodeName = "node" + id
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: "kube-api-access-" + id})
		c.create("pods/"+replicaSet+"-"+id, &corev1.Pod{Spec: spec}, "replicasets/"+replicaSet)
	}
}

// bind makes a claim in the default namespace, and its volume if that is missing.
func (c *cluster) bind(claim, volume string) {
	key := claims + "/default/" + claim
	c.create(key, &corev1.PersistentVolumeClaim{})
	if c.set[volumes+"/"+volume] == nil {
		c.create(volumes+"/"+volume, &corev1.PersistentVolume{})
	}
	edit(c, volumes+"/"+volume, func(v *corev1.PersistentVolume) {
		v.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "default", Name: claim, UID: c.set[key].Meta().UID}
	})
}

func newCluster() *cluster {
	c := &cluster{set: objects.Set{}}
	c.create("namespaces/default", &corev1.Namespace{})
	c.create("namespaces/kube-system", &corev1.Namespace{})
	c.create("minions/node", &corev1.Node{})
	c.deploy("kube-system/coredns")
	return c
}

// writes returns a change's writes in their order.
func writes(change Change) (all []func(*cluster)) {
	for i, list := range [][]*objects.Object{change.Delete, change.Put, change.DeletePods, change.PutPods} {
		for _, o := range list {
			if i%2 == 0 {
				all = append(all, func(c *cluster) { delete(c.set, o.Key) })
			} else {
				all = append(all, func(c *cluster) { c.write(o.Key, o.Value) })
			}
		}
	}
	return all
}

func (c *cluster) reset(r *Rewind) Change {
	change := must(r.First(c.set))
	for _, write := range writes(change) {
		write(c)
	}
	r.Since = c.revision
	return change
}

// summary is like "-pods/default/a +secrets/default/b". It leaves out the numbers that end the names of pods.
func summary(change Change) string {
	var words []string
	for i, list := range [][]*objects.Object{change.Delete, change.Put, change.DeletePods, change.PutPods} {
		for _, o := range list {
			key := o.Key
			if hasBuiltinController(o) {
				key = key[:strings.LastIndex(key, "-")]
			}
			words = append(words, string("-+"[i%2])+key)
		}
	}
	return strings.Join(slices.Compact(words), " ")
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}
