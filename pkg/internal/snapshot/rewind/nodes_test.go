package rewind

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

func TestMapNodes(t *testing.T) {
	nodes := func(names string) (all []snapshot.Node) {
		for name := range strings.FieldsSeq(names) {
			role := map[byte]config.Role{'c': config.ControlPlane, 'w': config.Worker}[name[0]]
			all = append(all, snapshot.Node{Name: name, Role: role})
		}
		return all
	}
	for _, c := range [][3]string{
		{"c1 w1 w2", "c9 w2 w9", "map[c1:c9 w1:w9 w2:w2]"},
		{"c1 c2 w1 w2", "c9 w9", "map[c1:c9 c2:w9 w1:w9 w2:w9]"},
		{"c1 w1", "c9", "map[c1:c9 w1:c9]"},
		{"c1", "", "map[]"},
	} {
		expect(t, c[0]+" on "+c[1], fmt.Sprint(MapNodes(nodes(c[0]), nodes(c[1]))), c[2])
	}
}

func TestRenameNodes(t *testing.T) {
	c := newCluster()
	terms := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelHostname, Values: []string{"old", "other"}}, {Key: "zone", Values: []string{"old"}},
	}}}
	affinity := &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
	c.create("persistentvolumes/a", &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{NodeAffinity: affinity}})
	template := corev1.PodTemplateSpec{Spec: corev1.PodSpec{NodeName: "other", Hostname: "old"}}
	c.create("deployments/default/a", &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Template: template}})
	c.createCustom("example.com/widgets/a", `{"big":9007199254740993,"key":{},"nodeName":"old"}`)
	c.create("configmaps/default/a", holding("old"))
	c.write("secrets/default/a", []byte("k8s:enc:old"))

	renamed := must(RenameNodes(c.set, map[string]string{"old": "other", "other": "longer-name"}))
	volume := objects.As[*corev1.PersistentVolume](renamed["persistentvolumes/a"])
	got := volume.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions
	expect(t, "affinity", fmt.Sprint(got[0].Values, got[1].Values), "[other longer-name] [old]")
	expect(t, "revision", renamed["persistentvolumes/a"].Modified, c.set["persistentvolumes/a"].Modified)
	spec := objects.As[*appsv1.Deployment](renamed["deployments/default/a"]).Spec.Template.Spec
	expect(t, "pod spec", spec.NodeName+" "+spec.Hostname, "longer-name old")
	_, custom, _ := strings.Cut(string(renamed["example.com/widgets/a"].Value), `"spec":`)
	expect(t, "custom resource", custom, `{"big":9007199254740993,"key":{},"nodeName":"other"}}`)
	for _, key := range []string{"configmaps/default/a", "secrets/default/a"} {
		expect(t, key, renamed[key], c.set[key])
	}
}

func nodeWith(uid types.UID, labelText string, taints ...string) *corev1.Node {
	n := &corev1.Node{}
	n.UID = uid
	n.Labels = must(labels.ConvertSelectorToLabelsMap(labelText))
	for _, key := range taints {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key})
	}
	return n
}

func TestRestoreNode(t *testing.T) {
	const host = corev1.LabelHostname
	newLive := func() *corev1.Node {
		n := nodeWith("1", host+"=live,both=x,new=x", "both", "new",
			corev1.TaintNodeNotReady, corev1.TaintNodeOutOfService, corev1.TaintNodeUnschedulable)
		n.Spec.Unschedulable = true
		return n
	}
	other := nodeWith("2", host+"=other,both=x,old=x", "both", "old", corev1.TaintNodeDiskPressure)
	for want, saved := range map[string]*corev1.Node{
		host + "=saved old":                       nodeWith("1", host+"=saved", "old"),
		"both=x," + host + "=live,old=x both old": other,
		"both=x," + host + "=live both":           AsJoined(newLive(), []*corev1.Node{other}),
	} {
		live := newLive()
		RestoreNode(live, saved)
		got := labels.Set(live.Labels).String()
		for _, taint := range live.Spec.Taints[1:] {
			got += " " + taint.Key
		}
		expect(t, "labels and taints", got, want)
		expect(t, "health", live.Spec.Taints[0].Key, corev1.TaintNodeNotReady)
		expect(t, "cordon", live.Spec.Unschedulable, false)
	}
}

func TestMadeUpNodes(t *testing.T) {
	c := newCluster()
	target := c.saved()
	for _, key := range []string{"minions/joined", "leases/kube-node-lease/joined", "minions/fake"} {
		c.write(key, nil)
	}
	expect(t, "nodes", fmt.Sprint(MadeUpNodes(target, c.set)), "[nodes fake]")
}
