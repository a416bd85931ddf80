package simulation

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// This file has what snapshots and resets do to machines, and says whether a reset has done its job.

const (
	// scribble is more writes than a pod makes in a test, so it shows in a volume whatever comes after.
	scribble = 1_000_000

	setAside = ".kindlike-"
	staged   = setAside + "new"
)

// Scribble makes changes that a reset must take back: to each volume that is in use, each Node, and the Secrets.
func (w *World) Scribble() {
	for _, name := range w.Machines() {
		m := w.machines[name]
		for _, c := range m.containers {
			w.writeTo(m, c, scribble)
		}
		object := get[*corev1.Node](w, nodes, "", name).DeepCopy()
		object.Labels["scribbled"], object.Spec.Unschedulable = "yes", true
		w.put(nodes, object)
	}
	clear(w.objects[secrets])
	meta := metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("scribble-", w.next()), UID: w.newUID()}
	w.put(secrets, &corev1.Secret{ObjectMeta: meta})
}

// BeginPod has a kubelet begin a pod that is deleted, and that gets its sandbox and its container all the same.
// The pod mounts a workload's volume, whose directory the kubelet makes if it is missing.
func (w *World) BeginPod(workload string, takes time.Duration) {
	owner := w.workload(workload)
	begun := container{dir: owner.dir, pod: w.newUID(), created: time.Now().Add(takes), late: true}
	w.machines[w.nodeOfVolume(*owner)].starting = map[string]container{string(begun.pod): begun}
}

// BeginVolume has the provisioner make a claim's directory, and no PersistentVolume yet.
func (w *World) BeginVolume(node string) {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: "begun", UID: w.newUID()}
	meta.Annotations = map[string]string{"volume.kubernetes.io/selected-node": node}
	w.put(claims, &corev1.PersistentVolumeClaim{ObjectMeta: meta})
	w.machines[node].dirs["/var/local-path-provisioner/pvc-"+string(meta.UID)+"_default_begun"] = directory{}
}

// finishStarting gives pods their sandboxes, if they are due by a time.
func (m *machine) finishStarting(by time.Time) {
	for uid, c := range m.starting {
		if !c.created.After(by) {
			m.dirs[c.dir] = directory{writes: m.dirs[c.dir].writes}
			m.containers[uid] = c
			delete(m.starting, uid)
		}
	}
}

func startingPods(_ *World, m *machine, _ []string) string {
	m.finishStarting(time.Now())
	return strings.Join(slices.Collect(maps.Keys(m.starting)), "\n")
}

// Secrets returns their names.
func (w *World) Secrets() (names []string) {
	for _, secret := range all[*corev1.Secret](w, secrets) {
		names = append(names, secret.Name)
	}
	return names
}

// PodOf returns the UID of a workload's pod.
func (w *World) PodOf(workload string) string {
	return string(get[*corev1.Pod](w, pods, namespace, workload).UID)
}

// Expect has a new world run the workloads of another, once a snapshot has brought their objects.
func (w *World) Expect(original *World) {
	for _, workload := range original.workloads {
		workload.removed, workload.expendable = true, true
		w.workloads = append(w.workloads, workload)
	}
}

// acceptRewind makes whatever a reset has put in place the data that must not be lost from now on.
func (w *World) acceptRewind() {
	for i := range w.workloads {
		workload := &w.workloads[i]
		workload.removed = w.objects[controllers][namespace+"/"+workload.Name] == nil
		workload.expendable = true
		if home := w.machines[w.nodeOfVolume(*workload)]; home != nil {
			workload.dir = w.volumeOf(*workload).Spec.Local.Path
			data, there := home.dirs[workload.dir]
			workload.writes, workload.expendable = data.writes, !there
		}
	}
}

// crictl lists running containers, and their sandboxes under the same IDs.
func crictl(_ *World, m *machine, args []string) string {
	type listed struct {
		ID, State                     string
		CreatedAt                     int64 `json:",string"`
		Metadata, Labels, Annotations map[string]string
	}
	var running []listed
	for id, c := range m.containers {
		state := "SANDBOX_READY"
		if c.sandboxStopped {
			state = "SANDBOX_NOTREADY"
		}
		running = append(running, listed{
			ID: id, State: state, CreatedAt: c.created.UnixNano(), Metadata: map[string]string{"uid": string(c.pod)},
			Labels:      map[string]string{"io.kubernetes.pod.uid": string(c.pod)},
			Annotations: map[string]string{"kubernetes.io/config.source": "api"},
		})
	}
	if slices.Contains(args, "exited") {
		running = nil
	}
	data, _ := json.Marshal(map[string][]listed{"containers": running, "items": running})
	return string(data)
}

// freeze lasts until its input ends.
func (h handle) freeze(ctx context.Context, command node.Command, ids []string) error {
	set := func(m *machine, frozen bool) {
		for id, c := range m.containers {
			c.frozen = frozen && slices.Contains(ids, id)
			m.containers[id] = c
		}
	}
	defer func() {
		h.world.mu.Lock()
		defer h.world.mu.Unlock()
		set(h.world.machines[h.name], false)
	}()
	err := h.exec(ctx, Call{What: "freeze", Changes: true}, func(m *machine) error {
		set(m, true)
		return nil
	})
	if err != nil {
		return err
	}
	_, err = io.Copy(command.Stdout, strings.NewReader("frozen\n"))
	_, _ = io.Copy(io.Discard, command.Stdin)
	return err
}

func saveVolume(w *World, m *machine, args []string) string {
	for id, c := range m.containers {
		if c.dir == args[0] && !c.frozen {
			w.violate("%s was saved while %s could write to it", c.dir, id)
		}
	}
	return m.dirs[args[0]].archive()
}

func digestVolume(_ *World, m *machine, args []string) string {
	data, there := m.dirs[args[0]]
	isOld := func(dir string) bool { return strings.HasPrefix(dir, args[0]+setAside) && dir != args[0]+staged }
	if !there || slices.ContainsFunc(slices.Collect(maps.Keys(m.dirs)), isOld) {
		return ""
	}
	return fmt.Sprintf("%x  -", sha256.Sum256([]byte(data.archive())))
}

// rename takes the containers that have a directory mounted along with it.
func (m *machine) rename(from, to string) {
	if data, there := m.dirs[from]; there {
		m.dirs[to] = data
	}
	delete(m.dirs, from)
	for id, c := range m.containers {
		if c.dir == from {
			c.dir = to
			m.containers[id] = c
		}
	}
}

func swapVolumes(w *World, m *machine, args []string) string {
	now := strconv.FormatInt(time.Now().UnixNano(), 10)
	count, _ := strconv.Atoi(args[0])
	for i, dir := range args[1:] {
		m.rename(dir, dir+setAside+now)
		if i >= count {
			continue
		}
		if data, there := m.dirs[dir+staged]; !there || data.partial {
			w.violate("%s was put in place on %s, and had not been staged whole", dir, m.name)
		}
		m.rename(dir+staged, dir)
	}
	w.acceptRewind()
	return now
}

func sweepVolumes(w *World, m *machine, _ []string) string {
	maps.DeleteFunc(m.dirs, func(dir string, _ directory) bool { return strings.Contains(dir, setAside) })
	for id, c := range m.containers {
		if strings.Contains(c.dir, setAside) {
			w.violate("%s was removed while %s used it", c.dir, id)
		}
	}
	return ""
}

// CheckRestored says how the cluster differs from a clone that was made just before a snapshot.
func (w *World) CheckRestored(saved *World) error {
	problems := []error{w.CheckSettled()}
	add := func(format string, args ...any) { problems = append(problems, fmt.Errorf(format, args...)) }
	for _, resource := range []string{controllers, claims, pods, secrets, configMaps} {
		got, want := slices.Sorted(maps.Keys(w.objects[resource])), slices.Sorted(maps.Keys(saved.objects[resource]))
		if !slices.Equal(got, want) {
			add("the %s are %q, and were %q", resource, got, want)
		}
	}
	for _, was := range saved.workloads {
		now := w.workload(was.Name)
		intact := now.dir == was.dir && now.writes >= was.writes && now.writes < was.writes+scribble
		if saved.volumeOf(was) != nil && (!intact || w.volumeOf(was) == nil) {
			add("%s has %d writes in %s, and had %d in %s", was.Name, now.writes, now.dir, was.writes, was.dir)
		}
	}
	for _, volume := range all[*corev1.PersistentVolume](w, volumes) {
		if w.volumeOf(*w.workload(volume.Spec.ClaimRef.Name)) != volume {
			add("the PersistentVolume %s is left", volume.Name)
		}
	}
	for _, name := range w.Machines() {
		w.checkNothingLeft(w.machines[name], add)
	}
	return errors.Join(problems...)
}

func (w *World) checkNothingLeft(m *machine, add func(format string, args ...any)) {
	m.finishStarting(time.Now().Add(time.Minute))
	for id, c := range m.containers {
		if id != c.workload || c.dir != w.workload(id).dir {
			add("%s runs on %s, with %s", id, m.name, c.dir)
		}
	}
	for dir := range m.dirs {
		isHere := func(each Workload) bool { return each.dir == dir && w.nodeOfVolume(each) == m.name }
		if !slices.ContainsFunc(w.workloads, isHere) {
			add("%s is left on %s", dir, m.name)
		}
	}
	if object := get[*corev1.Node](w, nodes, "", m.name); object != nil && object.Labels["scribbled"] != "" {
		add("%s has a label that it was given since", m.name)
	}
}
