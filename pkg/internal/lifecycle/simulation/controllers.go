package simulation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kindlike/kindlike/pkg/config"
)

const (
	namespace = metav1.NamespaceDefault
	// nodeGracePeriod is how long a Node stays Ready without its kubelet.
	nodeGracePeriod = 40 * time.Second
)

// Workload is one pod that keeps writing to one volume, and its controller.
type Workload struct {
	Name         string
	NodeSelector map[string]string
	// Tolerant pods run on any taint. A Daemon's pod is not evicted, and ignores cordons.
	Tolerant, Daemon bool
	// Budgeted has a disruption budget that allows no eviction.
	Budgeted bool
	// Replicas share a budget that allows one of them to be down.
	Replica bool
	// HandMade gives it a local volume that no provisioner made.
	HandMade bool
	// Idle pods write nothing.
	Idle bool

	dir string
	// writes counts those that were acknowledged.
	writes int
	// expendable is set once losing the data is no fault of kindlike's.
	expendable bool
	// removed is set while a reset has taken its controller away.
	removed bool
}

// Deploy adds a workload.
func (w *World) Deploy(workload Workload) {
	w.workloads = append(w.workloads, workload)
	meta := metav1.ObjectMeta{Namespace: namespace, Name: workload.Name, UID: w.newUID()}
	w.put(claims, &corev1.PersistentVolumeClaim{ObjectMeta: meta})
	meta.UID = workload.pod().OwnerReferences[0].UID
	w.put(controllers, &appsv1.StatefulSet{ObjectMeta: meta})
	w.reconcile()
}

// AllowLoss is for a user who has agreed to lose the volumes that cannot be saved.
func (w *World) AllowLoss() {
	for i, workload := range w.workloads {
		w.workloads[i].expendable = workload.expendable || workload.HandMade || w.cramped()
	}
}

// DropObstacles deletes the disruption budgets, and gives the pods of DaemonSets to StatefulSets.
func (w *World) DropObstacles() {
	for i, workload := range w.workloads {
		w.workloads[i].Budgeted, w.workloads[i].Replica, w.workloads[i].Daemon = false, false, false
		if pod := get[*corev1.Pod](w, pods, namespace, workload.Name); pod != nil {
			pod = pod.DeepCopy()
			pod.OwnerReferences = w.workloads[i].pod().OwnerReferences
			w.put(pods, pod)
		}
	}
}

// Abandon is for a user who has asked for the cluster to be deleted.
func (w *World) Abandon() {
	w.workloads = nil
	for _, m := range w.machines {
		clear(m.containers)
	}
}

func (workload Workload) String() string {
	type fields Workload
	return fmt.Sprintf("%+v", fields(workload))
}

func (w *World) workload(name string) *Workload {
	return &w.workloads[slices.IndexFunc(w.workloads, func(each Workload) bool { return each.Name == name })]
}

func (w *World) register(name string, labels map[string]string, taints []config.Taint, cordoned bool) {
	object := &corev1.Node{}
	object.Name = name
	object.Labels = map[string]string{corev1.LabelHostname: name}
	maps.Copy(object.Labels, labels)
	object.Spec.Unschedulable = cordoned
	for _, taint := range taints {
		added := corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)}
		object.Spec.Taints = append(object.Spec.Taints, added)
	}
	w.put(nodes, object)
}

func (w *World) ready(name string) bool {
	m := w.machines[name]
	return m != nil && !m.notReady && (m.kubelet || time.Since(m.reported) < nodeGracePeriod)
}

// current adds the status that follows from the time.
func (w *World) current(object runtime.Object) runtime.Object {
	n, ok := object.(*corev1.Node)
	if !ok {
		return object
	}
	condition := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}
	if w.ready(n.Name) {
		condition.Status = corev1.ConditionTrue
	}
	n = new(*n)
	n.Status.Conditions = []corev1.NodeCondition{condition}
	if m := w.machines[n.Name]; m != nil {
		n.Status.NodeInfo.KubeletVersion = m.versions.kubelet.String()
	}
	return n
}

func (w *World) apiWorks() bool {
	return slices.ContainsFunc(w.Machines(), func(name string) bool { return w.serving(w.machines[name]) })
}

// reconcile lets every kubelet and controller catch up, and every running pod write once.
func (w *World) reconcile() {
	for _, m := range w.machines {
		w.runStaticPods(m)
	}
	w.commitToEtcd()
	if w.apiWorks() {
		for _, name := range w.Machines() {
			w.runKubelet(w.machines[name])
		}
		for i := range w.workloads {
			w.bind(&w.workloads[i])
			w.schedule(&w.workloads[i])
		}
		for _, name := range w.Machines() {
			w.runKubelet(w.machines[name])
		}
	}
	for _, m := range w.machines {
		for id, c := range m.containers {
			switch {
			case c.frozen || c.late:
			case id != c.workload:
				w.writeTo(m, c, scribble)
			case !w.workload(id).Idle:
				w.writeTo(m, c, 1)
			}
		}
	}
}

func (w *World) writeTo(m *machine, c container, writes int) {
	data := m.dirs[c.dir]
	data.writes += writes
	m.dirs[c.dir] = data
	if workload := w.workload(c.workload); workload.dir == c.dir {
		workload.writes += writes
	}
}

func (w *World) runStaticPods(m *machine) {
	i := w.memberAt(m.address)
	// A member that is removed exits.
	m.etcd = m.etcd && i >= 0
	if !m.kubelet {
		return
	}
	m.reported = time.Now()
	if !m.versions.frozen {
		m.versions.kubelet = m.versions.installed
	}
	m.apiServer = m.role == config.ControlPlane && !m.refusesSettings() && !m.expired()
	// A member that has started before cannot do so again without its data.
	m.etcd = i >= 0 && !m.data.damaged && (m.data.commit > 0 || w.etcd[i].name == "")
	if m.etcd {
		w.etcd[i].name, m.data.commit = m.name, max(m.data.commit, 1)
	}
}

func (w *World) runKubelet(m *machine) {
	if !m.kubelet {
		return
	}
	if get[*corev1.Node](w, nodes, "", m.name) == nil {
		w.register(m.name, nil, nil, false)
	}
	for _, workload := range w.workloads {
		pod := get[*corev1.Pod](w, pods, namespace, workload.Name)
		switch {
		case pod == nil || pod.Spec.NodeName != m.name:
			delete(m.containers, workload.Name)
		case pod.DeletionTimestamp != nil:
			delete(m.containers, workload.Name)
			w.put(pods, pod)
		case !m.runs(workload.Name) && w.nodeOfVolume(workload) == m.name:
			started := container{workload: workload.Name, dir: workload.dir, pod: pod.UID, created: time.Now()}
			m.containers[workload.Name] = started
		}
	}
}

func (w *World) runs(pod *corev1.Pod) bool {
	m := w.machines[pod.Spec.NodeName]
	return m != nil && m.runs(pod.Name)
}

func (w *World) volumeOf(workload Workload) *corev1.PersistentVolume {
	claim := get[*corev1.PersistentVolumeClaim](w, claims, namespace, workload.Name)
	if claim == nil {
		return nil
	}
	return get[*corev1.PersistentVolume](w, volumes, "", claim.Spec.VolumeName)
}

// nodeOfVolume is "" for a workload that has no volume.
func (w *World) nodeOfVolume(workload Workload) string {
	volume := w.volumeOf(workload)
	if volume == nil {
		return ""
	}
	return volume.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values[0]
}

// bind is the PersistentVolume controller.
func (w *World) bind(workload *Workload) {
	claim := get[*corev1.PersistentVolumeClaim](w, claims, namespace, workload.Name)
	if claim == nil || claim.Spec.VolumeName == "" {
		return
	}
	phase, volume := corev1.ClaimLost, w.volumeOf(*workload)
	if volume != nil {
		phase = corev1.ClaimBound
	}
	if volume != nil && volume.Status.Phase != corev1.VolumeBound {
		volume = volume.DeepCopy()
		volume.Status.Phase, volume.Finalizers = corev1.VolumeBound, []string{"kubernetes.io/pv-protection"}
		w.put(volumes, volume)
	}
	if claim.Status.Phase != phase {
		claim = claim.DeepCopy()
		claim.Status.Phase, claim.Finalizers = phase, []string{"kubernetes.io/pvc-protection"}
		w.put(claims, claim)
	}
}

// schedule is the pod's controller, the scheduler and the provisioner.
func (w *World) schedule(workload *Workload) {
	if workload.removed {
		return
	}
	pod := get[*corev1.Pod](w, pods, namespace, workload.Name)
	if pod == nil {
		pod = workload.pod()
		pod.UID = w.newUID()
		w.put(pods, pod)
	}
	claim := get[*corev1.PersistentVolumeClaim](w, claims, namespace, workload.Name)
	if pod.Spec.NodeName != "" || claim == nil || claim.DeletionTimestamp != nil {
		return
	}
	for _, n := range slices.Backward(all[*corev1.Node](w, nodes)) {
		hasVolume := claim.Spec.VolumeName == "" || w.nodeOfVolume(*workload) == n.Name
		if !hasVolume || !workload.fits(n) || !w.ready(n.Name) || (n.Spec.Unschedulable && !workload.Daemon) {
			continue
		}
		if claim.Spec.VolumeName == "" {
			w.provision(workload, claim.DeepCopy(), n.Name)
		}
		pod = pod.DeepCopy()
		pod.Spec.NodeName = n.Name
		w.put(pods, pod)
		return
	}
}

func (workload Workload) fits(n *corev1.Node) bool {
	for key, value := range workload.NodeSelector {
		if n.Labels[key] != value {
			return false
		}
	}
	return workload.Tolerant || len(n.Spec.Taints) == 0
}

func (workload Workload) pod() *corev1.Pod {
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "StatefulSet", Name: workload.Name, Controller: new(true)}
	owner.UID = types.UID("controller-" + workload.Name)
	if workload.Daemon {
		owner.Kind = "DaemonSet"
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: workload.Name}}
	pod.OwnerReferences = []metav1.OwnerReference{owner}
	pod.Spec.NodeSelector = workload.NodeSelector
	claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: workload.Name}
	pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
	if workload.Tolerant {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	return pod
}

// provision makes a volume as local-path-provisioner does.
func (w *World) provision(workload *Workload, claim *corev1.PersistentVolumeClaim, node string) {
	if workload.writes > 0 && !workload.expendable {
		w.violate("the volume of %s was replaced by an empty one", workload.Name)
	}
	name := fmt.Sprint("pvc-", w.next())
	workload.dir = "/var/local-path-provisioner/" + name + "_" + workload.Name
	workload.writes = 0
	workload.expendable = false
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name, UID: w.newUID()}}
	if !workload.HandMade {
		volume.Annotations = map[string]string{
			"pv.kubernetes.io/provisioned-by": "rancher.io/local-path", "local.path.provisioner/selected-node": node,
		}
	}
	volume.Spec.Local = &corev1.LocalVolumeSource{Path: workload.dir}
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: namespace, Name: claim.Name, UID: claim.UID}
	onNode := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
	}}
	required := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{onNode}}
	volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: required}
	claim.Spec.VolumeName = name
	volume.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "local-path-provisioner"}}
	claim.ManagedFields = volume.ManagedFields
	w.machines[node].dirs[workload.dir] = directory{}
	w.put(volumes, volume)
	w.put(claims, claim)
	w.bind(workload)
}
