package lifecycle

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/rewind"
)

// podsUsing returns pods that have a ConfigMap in their environment.
func podsUsing(t *testing.T, configMap string, names ...string) objects.Set {
	set := objects.Set{}
	source := &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: configMap}}
	container := corev1.Container{EnvFrom: []corev1.EnvFromSource{{ConfigMapRef: source}}}
	for _, name := range names {
		o, err := objects.New("pods/default/"+name, &corev1.Pod{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{container}},
		})
		if err != nil {
			t.Fatal(err)
		}
		set[o.Key] = o
	}
	return set
}

func TestTheDifferenceNamesEachPodOnce(t *testing.T) {
	p := &restorePass{reset: &reset{}, live: podsUsing(t, "new", "reader", "later")}
	p.live["configmaps/default/new"] = &objects.Object{Key: "configmaps/default/new"}
	p.rewind = rewind.Rewind{Target: podsUsing(t, "new", "reader", "deleted"), KeepPods: true}
	var err error
	p.change, err = p.rewind.First(p.live)
	if err != nil {
		t.Fatal(err)
	}
	want := Difference{
		Discarded: []string{"configmaps default/new", "pods default/later"},
		Restored:  []string{"pods default/deleted"},
		Restarted: []string{"pods default/reader"},
	}
	if diff := cmp.Diff(want, p.describe()); diff != "" {
		t.Error(diff)
	}
}

func TestATokenThatACutOffResetHasWrittenIsStillForeign(t *testing.T) {
	secrets := func(values map[string]string) objects.Set {
		set := objects.Set{}
		for key, value := range values {
			set[key] = &objects.Object{Key: key, Value: []byte("k8s:enc:" + value)}
		}
		return set
	}
	p := &restorePass{reset: &reset{
		saved:  secrets(map[string]string{"secrets/a/new": "theirs", "secrets/a/cut": "theirs", "secrets/a/own": "theirs"}),
		target: secrets(map[string]string{"secrets/a/new": "theirs", "secrets/a/cut": "theirs", "secrets/a/own": "ours"}),
	}}
	p.live = secrets(map[string]string{"secrets/a/cut": "theirs", "secrets/a/own": "ours"})
	p.change.Put = []*objects.Object{p.target["secrets/a/new"]}
	want := map[string]bool{"secrets/a/new": true, "secrets/a/cut": true}
	if diff := cmp.Diff(want, p.foreignSecrets()); diff != "" {
		t.Error(diff)
	}
}
