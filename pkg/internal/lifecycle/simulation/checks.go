package simulation

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
)

// CheckSafe says what has been lost or broken for good. It must pass at any moment.
func (w *World) CheckSafe() (problems error) {
	for _, violation := range w.violations {
		problems = errors.Join(problems, errors.New(violation))
	}
	for _, m := range w.machines {
		for id, c := range m.containers {
			if c.frozen {
				problems = errors.Join(problems, fmt.Errorf("%s is left frozen on %s", id, m.name))
			}
		}
	}
	for _, workload := range w.workloads {
		kept := slices.ContainsFunc(w.Machines(), func(name string) bool {
			return w.machines[name].dirs[workload.dir] == directory{writes: workload.writes}
		})
		if !kept && !workload.expendable {
			problems = errors.Join(problems, fmt.Errorf("no machine has all the data of %s", workload.Name))
		}
	}
	return problems
}

// CheckSettled says how the cluster falls short of one in which every job is finished.
func (w *World) CheckSettled() error {
	problems := []error{w.CheckSafe()}
	add := func(format string, args ...any) { problems = append(problems, fmt.Errorf(format, args...)) }
	var controlPlanes int
	for _, name := range w.Machines() {
		w.checkMachine(w.machines[name], add)
		if w.machines[name].role == config.ControlPlane {
			controlPlanes++
		}
	}
	if len(w.etcd) != controlPlanes || (w.lb != nil && len(w.lb.backends) != controlPlanes) {
		add("etcd or the load balancer has more than the control planes: %+v, %+v", w.etcd, w.lb)
	}
	leftOver := len(w.objects[nodes]) != len(w.machines) || len(w.objects[configMaps]) > 0
	deployed := slices.DeleteFunc(slices.Clone(w.workloads), func(each Workload) bool { return each.removed })
	if leftOver || len(w.objects[claims]) != len(deployed) {
		add("a Node or a ConfigMap is left over, or a claim is missing")
	}
	for _, workload := range w.workloads {
		problems = append(problems, w.checkWorkload(workload))
	}
	return errors.Join(problems...)
}

func (w *World) checkMachine(m *machine, add func(format string, args ...any)) {
	if object := get[*corev1.Node](w, nodes, "", m.name); !m.kubelet || object == nil || object.Spec.Unschedulable {
		add("%s has no kubelet, no Node, or is cordoned", m.name)
	}
	for dir, data := range m.dirs {
		if data.partial {
			add("%s has a partial copy in %s", m.name, dir)
		}
	}
	if m.role != config.ControlPlane {
		return
	}
	if !w.serving(m) || w.etcd[w.memberAt(m.address)].learner {
		add("%s does not serve the API, or does not vote", m.name)
	}
	if !w.leadsTo(m) {
		add("no load balancer leads to %s", m.name)
	}
}

func (w *World) checkWorkload(workload Workload) error {
	claim := get[*corev1.PersistentVolumeClaim](w, claims, namespace, workload.Name)
	home := w.machines[w.nodeOfVolume(workload)]
	switch {
	case claim == nil || claim.Spec.VolumeName == "":
		return nil
	case home == nil:
		return fmt.Errorf("the claim of %s is bound to nothing", workload.Name)
	case home.dirs[workload.dir] != directory{writes: workload.writes}:
		return fmt.Errorf("the volume of %s on %s has %+v of %d writes",
			workload.Name, home.name, home.dirs[workload.dir], workload.writes)
	case workload.HandMade || !slices.ContainsFunc(all[*corev1.Node](w, nodes), workload.fits):
		return nil
	case !home.runs(workload.Name):
		return fmt.Errorf("the pod of %s could run, and does not: its volume is on %s", workload.Name, home.name)
	// These cannot be disturbed, and so stay where they run.
	case workload.Daemon || workload.Budgeted:
		return nil
	case !workload.fits(get[*corev1.Node](w, nodes, "", home.name)):
		return fmt.Errorf("the next pod of %s could not run: its volume is on %s", workload.Name, home.name)
	}
	return nil
}

// CheckEmpty says what is left of the cluster.
func (w *World) CheckEmpty() error {
	if len(w.machines) > 0 || w.lb != nil {
		return fmt.Errorf("%q and the load balancer %+v are left", w.Machines(), w.lb)
	}
	return nil
}

// VolumeNode returns where a workload's volume is.
func (w *World) VolumeNode(workload string) string { return w.nodeOfVolume(*w.workload(workload)) }

// Taints returns those of a Node.
func (w *World) Taints(name string) []corev1.Taint {
	return get[*corev1.Node](w, nodes, "", name).Spec.Taints
}

// Recoverable reports whether a quorum of etcd's members still have their machines.
func (w *World) Recoverable() bool {
	c := w.Clone()
	for _, m := range c.machines {
		m.etcd = true
	}
	return c.hasQuorum()
}

// Hampered reports whether the user has done something that a command may have to refuse over.
func (w *World) Hampered() bool {
	return w.lostMachine || w.cramped() || slices.ContainsFunc(w.workloads, func(each Workload) bool {
		return each.HandMade || each.Budgeted || (each.Daemon && w.SingleBinary)
	})
}

// Labels returns those of a Node.
func (w *World) Labels(name string) map[string]string {
	return get[*corev1.Node](w, nodes, "", name).Labels
}
