package localpath

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// disk has room for some volumes, each of which takes 1 KiB.
type disk struct {
	node.Absent
	room int
}

func (d disk) Run(_ context.Context, command node.Command) (err error) {
	if command.Args[3] == sizeScript.Name {
		_, err = fmt.Fprint(command.Stdout, 1)
	} else {
		_, err = fmt.Fprint(command.Stdout, d.room, " 1024 ", d.Name())
	}
	return err
}

// nodesOf reads a list such as "a:leaves b:zone=x,tainted".
func nodesOf(list string) (nodes []*Node) {
	for word := range strings.FieldsSeq(list) {
		name, traits, _ := strings.Cut(word, ":")
		own := disk{Absent: node.Absent(name), room: 10}
		n := &Node{Name: name, Object: &corev1.Node{}}
		n.Open = func(context.Context, string) (node.Node, error) { return own, nil }
		n.Object.Name, n.Object.Labels = name, map[string]string{corev1.LabelHostname: name}
		for trait := range strings.SplitSeq(traits, ",") {
			switch key, value, _ := strings.Cut(trait, "="); key {
			case "leaves":
				n.Fate = Leaves
			case "joins":
				n.Fate, n.Open = Joins, nil
			case "gone":
				n.Fate, n.Open = Leaves, func(context.Context, string) (node.Node, error) { return nil, ErrGone }
			case "down":
				n.Down = true
			case "cordoned":
				n.Object.Spec.Unschedulable = true
			case "tainted", "ours":
				n.Object.Spec.Taints = []corev1.Taint{{Key: "k", Effect: corev1.TaintEffectNoSchedule}}
				if key == "ours" {
					n.OwnTaints = n.Object.Spec.Taints
				}
			case "room":
				own.room = int(value[0] - '0')
			case "mount":
				n.Mounts = []config.Mount{{HostPath: value, ContainerPath: "/data"}}
			case "zone":
				n.Object.Labels[key] = value
			}
		}
		nodes = append(nodes, n)
	}
	return nodes
}

// volumesOf reads a list such as "x@a y@b:hand-made". Without a node, a volume has no affinity.
func volumesOf(list string) (all []*Volume) {
	for word := range strings.FieldsSeq(list) {
		word, kind, _ := strings.Cut(word, ":")
		name, place, pinned := strings.Cut(word, "@")
		v := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
		v.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "n", Name: name}
		if kind != "csi" {
			v.Spec.HostPath = &corev1.HostPathVolumeSource{Path: "/data/" + name}
		}
		if kind == "" {
			v.Annotations = map[string]string{"pv.kubernetes.io/provisioned-by": provisioner}
		}
		if pinned {
			byName := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: "In", Values: []string{place}}
			terms := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{byName}}}
			v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
		}
		all = append(all, &Volume{PersistentVolume: v})
	}
	return all
}

// inventoryOf takes pods such as "x+y@a {nodeSelector: ...}": their claims, their node, and more of their spec.
func inventoryOf(t *testing.T, volumes string, pods []string) *Inventory {
	t.Helper()
	inventory := &Inventory{Volumes: volumesOf(volumes)}
	for i, text := range pods {
		head, spec, _ := strings.Cut(text, " ")
		claims, place, _ := strings.Cut(head, "@")
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: fmt.Sprint("pod", i)}}
		pod.Labels = map[string]string{"app": "db"}
		if spec != "bare" {
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Controller: new(true)}}
			if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
				t.Fatal(err)
			}
		}
		pod.Spec.NodeName = place
		for claim := range strings.SplitSeq(claims, "+") {
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: source})
		}
		inventory.pods = append(inventory.pods, pod)
	}
	for _, v := range inventory.Volumes {
		v.Pods = using(inventory.pods, v.Spec.ClaimRef)
	}
	return inventory
}

func summary(placement Placement) string {
	var words []string
	for _, move := range placement.Moves {
		word := move.Volume.Name + ">" + move.To.Name
		if move.Unschedulable {
			word += "(pending)"
		}
		words = append(words, word)
	}
	for _, loss := range placement.Losses {
		words = append(words, fmt.Sprintf("%s lost: %.20s", loss.Volume.Name, loss.Reason))
	}
	return strings.Join(words, " ")
}

const (
	required     = "requiredDuringSchedulingIgnoredDuringExecution: "
	ofDB         = ", labelSelector: {matchLabels: {app: db}}}]}}}"
	apart        = " {affinity: {podAntiAffinity: {" + required + "[{topologyKey: kubernetes.io/hostname" + ofDB
	together     = " {affinity: {podAffinity: {" + required + "[{topologyKey: zone" + ofDB
	notInZoneOne = " {affinity: {nodeAffinity: {" + required +
		"{nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: NotIn, values: [one]}]}]}}}}"
	immovable = " lost: only volumes that th"
)

func TestEvacuation(t *testing.T) {
	for _, test := range []struct {
		name, nodes, volumes string
		pods                 []string
		want                 string
	}{
		{"a node selector", "a:leaves b c:zone=two", "x@a", []string{"x@a {nodeSelector: {zone: two}}"}, "x>c"},
		{"node affinity", "a:leaves b:zone=one c", "x@a", []string{"x@a" + notInZoneOne}, "x>c"},
		{"a taint, a cordon and a stop", "a:leaves b:tainted c:cordoned d:down e", "x@a", []string{"x@a"}, "x>e"},
		{"only a stopped node that fits", "a:leaves b:tainted c:down", "x@a", []string{"x@a"}, "x>c"},
		{"a toleration", "a:leaves b:tainted", "x@a", []string{"x@a {tolerations: [{key: k, operator: Exists}]}"}, "x>b"},
		{"no pod", "a:leaves b:tainted c", "x@a", nil, "x>c"},
		{"a node that joins", "a:leaves b:tainted c:joins", "x@a", []string{"x@a"}, "x>c"},
		{"anti-affinity", "a:leaves b c", "x@a", []string{"x@a" + apart, "other@b"}, "x>c"},
		{"another pod's anti-affinity", "a:leaves b c", "x@a", []string{"x@a", "other@b" + apart}, "x>c"},
		{"anti-affinity among those that move", "a:leaves b:leaves c d", "x@a y@b z@d w@d",
			[]string{"x@a" + apart, "y@b" + apart}, "x>c y>d"},
		{"affinity", "a:leaves b:zone=one c:zone=two", "x@a", []string{"x@a" + together, "other@c"}, "x>c"},
		{"no node that fits", "a:leaves b:tainted", "x@a", []string{"x@a"}, "x>b(pending)"},
		{"one pod's volumes", "a:leaves b:room=1 c", "x@a y@a", []string{"x+y@a"}, "x>c y>c"},
		{"a pod's volume that stays", "a:leaves b c", "x@a y@c", []string{"x+y"}, "x>c"},
		{"spreading", "a:leaves b c", "x@a y@a", nil, "x>b y>c"},
		{"room that adds up", "a:leaves b:room=1", "x@a y@a", nil, "x>b y lost: no node has room for"},
		{"a lost machine", "a:gone b", "x@a y@b", nil, "x lost: its machine is gone"},
		{"a lost machine's shared mount", "a:gone,mount=/srv b c:mount=/srv,room=0", "x@a", nil, "x>c"},
		{"a lost machine's mount, on its successor", "a:gone,mount=/srv b a:joins,mount=/srv", "x@a y@a:hand-made",
			nil, ""},
		{"volumes made by others", "a:leaves b", "x@a:hand-made y@a:csi z@b:hand-made w:csi",
			nil, "x" + immovable + " y" + immovable},
		{"a hand-made volume on a node that is replaced", "a:leaves b a:joins", "x@a:hand-made", nil, "x" + immovable},
		{"host paths with no affinity", "a:leaves b", "x:hand-made y:hand-made z:hand-made",
			[]string{"x@a", "y@b"}, "x" + immovable + " y" + immovable + " z" + immovable},
		{"those on a lost machine", "a:gone b", "x:hand-made y:hand-made", []string{"x@a", "y@b"}, "x" + immovable},
		{"a host path that is the engine's host's", "a:leaves,mount=/srv b", "x:hand-made", []string{"x@a"}, ""},
	} {
		placement, err := inventoryOf(t, test.volumes, test.pods).Evacuation(t.Context(), nodesOf(test.nodes))
		if got := summary(placement); got != test.want || err != nil {
			t.Errorf("%s: got %q and %v, want %q", test.name, got, err, test.want)
		}
	}
}

func TestStranded(t *testing.T) {
	for _, test := range []struct {
		name, nodes, volumes string
		pods                 []string
		want                 string
	}{
		{"our taint", "a:ours b", "x@a", []string{"x@a"}, "x>b"},
		{"the user's taint, on a pod that runs", "a:tainted b", "x@a", []string{"x@a"}, ""},
		{"the user's taint, on a Pending pod", "a:tainted b", "x@a", []string{"x"}, "x>b"},
		{"a cordon", "a:cordoned b", "x@a", []string{"x"}, ""},
		{"a pod that nothing would replace", "a:ours b", "x@a", []string{"x@a bare"}, ""},
		{"nowhere better", "a:ours b:tainted c:room=0", "x@a", []string{"x@a"}, ""},
		{"a pod's volumes on two nodes", "a b", "x@a y@b", []string{"x+y"}, "x>b"},
	} {
		moves, err := inventoryOf(t, test.volumes, test.pods).Stranded(t.Context(), nodesOf(test.nodes))
		if got := summary(Placement{Moves: moves}); got != test.want || err != nil {
			t.Errorf("%s: got %q and %v, want %q", test.name, got, err, test.want)
		}
	}
}

func TestAStatefulSetWithNoPodsStillSaysWhereItsVolumesBelong(t *testing.T) {
	var set kube.Workload
	const text = `{metadata: {namespace: "n", name: db}, spec: {
  volumeClaimTemplates: [{metadata: {name: data}}], template: {spec: {nodeSelector: {a: b}}}}}`
	if err := yaml.Unmarshal([]byte(text), &set); err != nil {
		t.Fatal(err)
	}
	for claim, want := range map[string]bool{"data-db-3": true, "data-db-x": false, "data-db2-3": false} {
		pod := set.PodFor(claim)
		got := uses(pod, &corev1.ObjectReference{Namespace: "n", Name: claim})
		if got != want || pod.Spec.NodeSelector["a"] != "b" {
			t.Errorf("%s: got %v and %+v", claim, got, pod.Spec)
		}
	}
}

func TestAMoveInTheFirstFormatGoesForwardOnceItsObjectIsDeleted(t *testing.T) {
	all := volumesOf("x@a x@b")
	old, moved := all[0].PersistentVolume, all[1].PersistentVolume
	data, err := json.Marshal(moved)
	if err != nil {
		t.Fatal(err)
	}
	e, err := parseEntry(corev1.ConfigMap{Data: map[string]string{"volume.json": string(data)}})
	deleted := old.DeepCopy()
	deleted.DeletionTimestamp = new(metav1.Now())
	if err != nil || e.committed(old) || !e.committed(deleted) || !e.committed(nil) || !e.committed(moved) {
		t.Errorf("got %+v, %v", e, err)
	}
	for version, want := range map[int]string{3: "upgrade kindlike", 2: "damaged"} {
		data := fmt.Sprintf(`{"formatVersion": %d}`, version)
		_, err := parseEntry(corev1.ConfigMap{Data: map[string]string{"entry.json": data}})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", data, err)
		}
	}
}
