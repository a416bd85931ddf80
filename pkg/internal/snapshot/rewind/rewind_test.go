package rewind

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

func label(c *cluster, key string) {
	edit(c, key, func(o apiObject) { o.SetLabels(map[string]string{"at": fmt.Sprint(c.revision)}) })
}

func annotate(c *cluster, key, annotation string) {
	edit(c, key, func(o apiObject) { o.SetAnnotations(map[string]string{annotation: "value"}) })
}

func addSlice(c *cluster, service string) {
	labels := map[string]string{discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io"}
	slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Labels: labels}}
	c.create("endpointslices/default/"+service, slice, "services/specs/default/"+service)
}

func withWorkloads() *cluster {
	c := newCluster()
	c.deploy("default/web")
	c.bind("data", "bound")
	c.create("persistentvolumes/free", &corev1.PersistentVolume{})
	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
	c.create("pods/default/bare", &corev1.Pod{Spec: corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: claim}}}})
	c.create("pods/default/done", &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodSucceeded}})
	selecting := corev1.ServiceSpec{Selector: map[string]string{"a": "b"}}
	c.create("services/specs/default/web", &corev1.Service{Spec: selecting})
	addSlice(c, "web")
	c.create("services/specs/default/manual", &corev1.Service{})
	c.create("deployments/default/new", &appsv1.Deployment{})
	c.create("replicasets/default/idle", &appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(0))}})
	return c
}

func TestFirstWithKeepPods(t *testing.T) {
	const web = "deployments/default/web"
	const restartsBare = "-pods/default/bare +pods/default/bare"
	for name, c := range map[string]struct {
		change func(*cluster)
		want   string
	}{
		"node":   {func(c *cluster) { label(c, "minions/node") }, ""},
		"status": {func(c *cluster) { edit(c, web, func(d *appsv1.Deployment) { d.Status.Replicas++ }) }, ""},
		"other spec of the same generation": {
			func(c *cluster) { edit(c, web, func(d *appsv1.Deployment) { d.Spec.Paused = true }) }, "+" + web},
		"rolled": {func(c *cluster) { c.roll("default/web", "v2") },
			"-replicasets/default/web-v2 +" + web + " -pods/default/web-v2"},
		"ReplicaSet made during a reset": {
			func(c *cluster) { c.create("replicasets/default/web-v2", &appsv1.ReplicaSet{}, web) },
			"-replicasets/default/web-v2"},
		"first ReplicaSet": {func(c *cluster) {
			c.create("replicasets/default/new-v1", &appsv1.ReplicaSet{}, "deployments/default/new")
			c.addPods("default/new-v1", 1)
		}, ""},
		"surplus pod":     {func(c *cluster) { c.addPods("default/web-v1", 1) }, "-pods/default/web-v1"},
		"pod of idle set": {func(c *cluster) { c.addPods("default/idle", 1) }, "-pods/default/idle"},
		"own ConfigMap": {func(c *cluster) { label(c, "configmaps/kube-system/coredns") },
			"+configmaps/kube-system/coredns -pods/kube-system/coredns-v1"},
		"pod's finalizer": {func(c *cluster) {
			edit(c, "pods/default/bare", func(p *corev1.Pod) { p.Finalizers = []string{"a/b"} })
		}, restartsBare},
		"pod's annotation": {func(c *cluster) { annotate(c, "pods/default/bare", "a") }, restartsBare},
		"pod's address":    {func(c *cluster) { annotate(c, "pods/default/bare", "cni.projectcalico.org/podIP") }, ""},
		"pod's owner": {func(c *cluster) {
			edit(c, "pods/default/bare", func(p *corev1.Pod) { p.OwnerReferences = []metav1.OwnerReference{{UID: "a"}} })
		}, restartsBare},
		"pod's toleration": {func(c *cluster) {
			edit(c, "pods/default/bare", func(p *corev1.Pod) { p.Spec.Tolerations = []corev1.Toleration{{Key: "a"}} })
		}, restartsBare},
		"first pod, edited": {func(c *cluster) {
			c.create("replicasets/default/new-v1", &appsv1.ReplicaSet{}, "deployments/default/new")
			edited := metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "kubectl-annotate"}}}
			c.create("pods/default/new-v1-0", &corev1.Pod{ObjectMeta: edited}, "replicasets/default/new-v1")
		}, "-pods/default/new-v1"},
		"finished pod": {func(c *cluster) { c.remove("pods/default/done") }, "+pods/default/done"},
		"claim on a saved volume": {func(c *cluster) { c.bind("new", "free") },
			"-persistentvolumes/free -" + claims + "/default/new +persistentvolumes/free"},
		"slice replaced":         {func(c *cluster) { addSlice(c, "web") }, ""},
		"slice without selector": {func(c *cluster) { addSlice(c, "manual") }, "-endpointslices/default/manual"},
		"default account": {func(c *cluster) {
			c.create("serviceaccounts/default/default", &corev1.ServiceAccount{})
		}, ""},
	} {
		live := withWorkloads()
		r := &Rewind{Target: live.saved(), KeepPods: true}
		c.change(live)
		expect(t, name, summary(live.reset(r)), c.want)
	}
	live := withWorkloads()
	r := &Rewind{Target: live.saved(), KeepPods: true, ChangedVolumes: map[string]bool{"bound": true}}
	expect(t, "changed data", summary(live.reset(r)), restartsBare)
}

func TestNoPodThatHasReadAChangedConfigMapOutlivesAResetThatWasCutOff(t *testing.T) {
	const config, pod = "configmaps/default/config", "pods/default/reader"
	create := func(c *cluster) { c.create(config, &corev1.ConfigMap{}) }
	for name, test := range map[string]struct{ before, since func(*cluster) }{
		"changed":    {create, func(c *cluster) { label(c, config) }},
		"made again": {create, create},
		"deleted":    {create, func(c *cluster) { c.remove(config) }},
		"made since": {func(*cluster) {}, create},
	} {
		c := newCluster()
		test.before(c)
		c.create(pod, &corev1.Pod{Spec: podSpec("image", "config")})
		reader := c.set[pod].Meta().UID
		r := &Rewind{Target: c.saved(), KeepPods: true}
		test.since(c)
		for i, write := range writes(must(r.First(c.set))) {
			write(c)
			resumed := c.copy()
			resumed.reset(r)
			if resumed.set[pod].Meta().UID == reader {
				t.Errorf("%s: the pod is kept after a cut at write %d", name, i)
			}
		}
	}
}

func TestAClaimGetsItsOwnerLast(t *testing.T) {
	const key = claims + "/default/owned"
	c := withWorkloads()
	c.create(key, &corev1.PersistentVolumeClaim{}, "deployments/default/web")
	r := &Rewind{Target: c.saved(), KeepPods: true}
	c.remove(key)
	change := c.reset(r)
	expect(t, "the writes", summary(change), "+"+key)
	first, last := change.Put[0].Meta(), c.set[key].Meta()
	expect(t, "owners", fmt.Sprint(len(first.OwnerReferences), len(last.OwnerReferences)), "0 1")
}

func TestLaterRounds(t *testing.T) {
	c := withWorkloads()
	r := &Rewind{Target: c.saved()}
	c.deploy("default/gone")
	late := objects.As[*appsv1.ReplicaSet](c.set["replicasets/default/gone-v1"])
	c.reset(r)
	system := metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "kube-controller-manager"}}}
	c.addPods("default/web-v1", 2)
	c.create("jobs/default/reaction", &corev1.ConfigMap{ObjectMeta: system})
	c.create("secrets/default/written", &corev1.Secret{})
	c.create("secrets/nowhere/orphan", &corev1.Secret{ObjectMeta: system})
	c.create("example.com/widgets/undefined", &corev1.Secret{ObjectMeta: system})
	c.create("replicasets/default/gone-v1", late)
	label(c, "configmaps/default/web")
	const orphans = "-replicasets/default/gone-v1 -example.com/widgets/undefined -secrets/nowhere/orphan"
	expect(t, "Sweep", summary(r.Sweep(c.set)), orphans)
	expect(t, "Correct", summary(r.Correct(c.set)), orphans+" -secrets/default/written +configmaps/default/web")
	expect(t, "no deletions", r.DeletionsInFlight(c.set), false)
	edit(c, "persistentvolumes/bound", func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeReleased })
	expect(t, "a released volume", r.DeletionsInFlight(c.set), true)
}

func TestAPodThatARemovedOneKeptOutIsMadeAgain(t *testing.T) {
	c := withWorkloads()
	r := &Rewind{Target: c.saved()}
	c.reset(r)
	c.create("pods/default/web-v1-0", &corev1.Pod{}, "replicasets/default/web-v1")
	expect(t, "not tried yet", summary(r.Correct(c.set)), "")
	edit(c, "pods/default/web-v1-0", func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
	})
	expect(t, "Sweep", summary(r.Sweep(c.set)), "")
	expect(t, "Correct", summary(r.Correct(c.set)), "-pods/default/web-v1")
	next := &Rewind{Target: c.saved(), KeepPods: true}
	expect(t, "kept out before the reset", summary(c.reset(next)), "-pods/default/web-v1")
}

// changeAtRandom draws from few names, so that changes meet each other.
func changeAtRandom(c *cluster, random *rand.Rand, count int) {
	for range count {
		name := string(rune('a' + random.IntN(3)))
		path := "default/" + name
		workload := []string{path, "kube-system/coredns"}[random.IntN(2)]
		all := slices.DeleteFunc(c.set.Sorted(), func(o *objects.Object) bool {
			return isLeftAlone(o) || o.Resource() == claims || o.Decode() == nil
		})
		victim := all[random.IntN(len(all))].Key
		changes := []func(){
			func() { c.deploy(path) },
			func() { c.roll(workload, fmt.Sprint("v", 2+random.IntN(2))) },
			func() { c.addPods(workload+"-v1", 1) },
			func() { c.create("configmaps/"+path, &corev1.ConfigMap{}) },
			func() { c.create("pods/"+path, &corev1.Pod{Spec: podSpec("bare", name)}) },
			func() { edit(c, "pods/"+path, func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }) },
			func() { c.bind(name, name) },
			func() { c.write("secrets/"+path, fmt.Append(nil, "k8s:enc:aescbc:v1:key:", random.Int())) },
			func() { c.remove("secrets/" + path) },
			func() {
				c.create("validatingwebhookconfigurations/"+name, &admissionv1.ValidatingWebhookConfiguration{})
			},
			func() {
				c.createCustom(objects.CRDs+"/"+name+".example.com", "{}")
				c.createCustom("example.com/"+name+"/"+path, "{}")
			},
			func() { label(c, victim) },
			func() { delete(c.set, victim) },
			func() {
				edit(c, victim, func(o apiObject) {
					o.SetFinalizers([]string{"example.com/stuck"})
					o.SetDeletionTimestamp(new(metav1.Unix(1, 0)))
				})
			},
		}
		changes[random.IntN(len(changes))]()
	}
}

// outcome is a cluster's state, but for the UIDs and times of pods that were made anew.
func outcome(c, before *cluster) string {
	var text strings.Builder
	for _, o := range c.set.Sorted() {
		old := before.set[o.Key]
		if o.Resource() == pods && (old == nil || old.Meta().UID != o.Meta().UID) {
			fmt.Fprintln(&text, o.Key, "is new")
		} else {
			fmt.Fprintln(&text, o.Key, string(o.Value))
		}
	}
	return text.String()
}

func TestRandomResets(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			before := newCluster()
			changeAtRandom(before, random, 15)
			r := &Rewind{Target: before.saved(), KeepPods: seed%2 == 0}
			changeAtRandom(before, random, 10)
			after := before.copy()
			change := after.reset(r)
			checkLists(t, change, r.Target, before.set)
			checkRestored(t, r, after)
			checkKeptPods(t, r, before, after)
			cut := before.copy()
			for i, write := range writes(change) {
				write(cut)
				checkClaims(t, cut)
				resumed := cut.copy()
				resumed.reset(r)
				if outcome(resumed, before) != outcome(after, before) {
					t.Fatalf("a cut after write %d of %s ends otherwise", i, summary(change))
				}
			}
		})
	}
}

func checkLists(t *testing.T, change Change, target, live objects.Set) {
	for _, list := range [][]*objects.Object{change.Delete, change.Put, change.DeletePods, change.PutPods} {
		expect(t, "distinct keys", len(keysOf(list)), len(list))
	}
	for _, o := range change.PutPods {
		for _, old := range []*objects.Object{target[o.Key], live[o.Key]} {
			if old != nil && old.Meta().UID == o.Meta().UID && !kube.PodFinished(objects.As[*corev1.Pod](o)) {
				t.Errorf("%s is revived", o)
			}
		}
	}
}

func checkClaims(t *testing.T, c *cluster) {
	for _, o := range c.set.Of(volumes) {
		claim := c.set[claimOf(o)]
		if claim == nil || claim.Meta().UID != objects.As[*corev1.PersistentVolume](o).Spec.ClaimRef.UID {
			t.Errorf("%s lacks its claim", o)
		}
	}
}

func checkRestored(t *testing.T, r *Rewind, c *cluster) {
	for key, saved := range r.Target {
		live := c.set[key]
		if saved.Resource() != pods && (live == nil || !bytes.Equal(live.Value, saved.Value)) {
			t.Errorf("%s is not as it was saved", key)
		}
		if saved.Resource() == pods && live == nil && !hasBuiltinController(saved) && !isBeingDeleted(saved) {
			t.Errorf("%s is missing", key)
		}
	}
	for key, o := range c.set {
		if r.Target[key] == nil && !hasBuiltinController(o) {
			t.Errorf("%s is left", key)
		}
	}
	again := must(r.First(c.set))
	if !r.KeepPods {
		again.DeletePods, again.PutPods = nil, nil
	}
	expect(t, "a second reset", summary(again), "")
}

func checkKeptPods(t *testing.T, r *Rewind, before, after *cluster) {
	isSaved := func(key string) bool {
		missing := &objects.Object{}
		return cmp.Or(r.Target[key], missing).Modified == cmp.Or(before.set[key], missing).Modified
	}
	for _, p := range podsIn(before.set) {
		if kube.PodFinished(p.Pod) {
			continue
		}
		key := p.object.Key
		kept := after.set[key] != nil && after.set[key].Meta().UID == p.UID
		eligible := (r.KeepPods || p.Namespace == "kube-system") && p.DeletionTimestamp == nil &&
			isSaved("configmaps/"+p.Namespace+"/"+p.Spec.Volumes[0].ConfigMap.Name)
		// A pod that is not the saved one may stand in for that.
		if (kept && !eligible) || (!kept && eligible && isSaved(key)) {
			t.Errorf("%s: kept is %t", key, kept)
		}
	}
}

func BenchmarkFirst(b *testing.B) {
	for _, count := range []int{5_000, 50_000} {
		c := newCluster()
		c.deploy("default/web")
		c.addPods("default/web-v1", count/25)
		for i := range count {
			c.create(fmt.Sprint("configmaps/default/", i), &corev1.ConfigMap{})
		}
		saved := c.set.Encode()
		for i := range count / 2 {
			c.create(fmt.Sprint("configmaps/default/", 2*i), &corev1.ConfigMap{})
		}
		live := c.set.Encode()
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				r := Rewind{Target: must(objects.Parse(saved)), KeepPods: true}
				must(r.First(must(objects.Parse(live))))
			}
		})
	}
}
