// Package simulation is a provider, a distribution and a cluster that live in memory, for tests.
// The real planner, steps and clients run against it, in the virtual time of testing/synctest.
//
// It models what a lifecycle can get wrong: power, kubelets, etcd's membership, scheduling, and the
// bytes of volumes. It shares no logic with the code that it tests.
package simulation

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// Kind says which provider and distribution a world is like.
type Kind struct {
	// Hosts have no load balancer of their own, and run commands while they are stopped.
	Hosts bool
	// SingleBinary runs etcd and the kubelet in one service, as k0s and k3s do.
	SingleBinary bool
}

// World is one cluster, or the place for one.
type World struct {
	Kind
	Name string

	mu       sync.Mutex
	machines map[string]*machine
	lb       *loadBalancer
	etcd     []member
	// objects are by resource and key. They are replaced and never changed, so that clones can share them.
	objects map[string]map[string]runtime.Object
	// revision is etcd's, and revisions has those of each of its keys.
	revision  int64
	revisions map[string]revisions
	workloads []Workload
	// commit is how far etcd's log goes.
	commit      uint64
	lostMachine bool
	// stalledUntil is when API servers are ready again.
	stalledUntil time.Time
	// serial makes addresses, IDs and names unique.
	serial int
	// violations are things that must never happen, even for a moment.
	violations []string
}

type loadBalancer struct {
	running  bool
	backends []netip.Addr
}

type machine struct {
	name    string
	role    config.Role
	address netip.Addr
	running bool
	// unreachable is set while only the cluster's other machines reach it.
	unreachable bool
	// notReady is set while its kubelet runs, and reports a problem.
	notReady bool
	// installed is set once Kubernetes is on the machine. The next three are its processes.
	installed                bool
	kubelet, apiServer, etcd bool
	// reported is when the kubelet last ran.
	reported time.Time

	versions versions
	gates    gates
	data     etcdData
	leaf     certificate
	// renews is set once it has the timer that renews its certificate.
	renews bool

	files map[string][]byte
	dirs  map[string]directory
	// capacity is how many volumes fit on the disk.
	capacity int
	// containers are those that run, by their IDs. That of a pod that exists is its workload's name.
	containers map[string]container
	// starting has the containers of the pods that the kubelet has begun, by the pods' UIDs.
	starting map[string]container
}

type container struct {
	// dir is the directory that it writes to.
	workload, dir string
	pod           types.UID
	created       time.Time
	frozen        bool
	// A container that is late outlives its sandbox.
	late, sandboxStopped bool
}

func (m *machine) runs(workload string) bool { return m.containers[workload].workload != "" }

// directory is a volume's data.
type directory struct {
	writes  int
	partial bool
}

// New returns a world with no cluster in it.
func New(name string, kind Kind) *World {
	return &World{
		Kind: kind, Name: name, machines: map[string]*machine{},
		objects: map[string]map[string]runtime.Object{}, revisions: map[string]revisions{},
	}
}

// Clone returns a copy that can take another course.
func (w *World) Clone() *World {
	c := New(w.Name, w.Kind)
	c.etcd, c.workloads, c.violations = slices.Clone(w.etcd), slices.Clone(w.workloads), slices.Clone(w.violations)
	c.serial, c.lostMachine, c.stalledUntil = w.serial, w.lostMachine, w.stalledUntil
	c.revisions, c.revision = maps.Clone(w.revisions), w.revision
	c.commit = w.commit
	if w.lb != nil {
		c.lb = new(*w.lb)
	}
	for name, m := range w.machines {
		m = new(*m)
		m.files, m.dirs, m.containers = maps.Clone(m.files), maps.Clone(m.dirs), maps.Clone(m.containers)
		m.starting = maps.Clone(m.starting)
		c.machines[name] = m
	}
	for resource, objects := range w.objects {
		c.objects[resource] = maps.Clone(objects)
	}
	return c
}

func (w *World) next() int {
	w.serial++
	return w.serial
}

func (w *World) violate(format string, args ...any) {
	w.violations = append(w.violations, fmt.Sprintf(format, args...))
}

// Machines returns the machines' names, sorted.
func (w *World) Machines() []string { return slices.Sorted(maps.Keys(w.machines)) }

// Running reports whether a machine is there and switched on.
func (w *World) Running(name string) bool { return w.machines[name] != nil && w.machines[name].running }

func (w *World) machineAt(address netip.Addr) *machine {
	for _, m := range w.machines {
		if m.address == address {
			return m
		}
	}
	return nil
}

func (m *machine) powerOff() {
	m.running, m.kubelet, m.apiServer, m.etcd = false, false, false, false
	clear(m.containers)
}

// LoseMachine destroys a machine behind kindlike's back, and the data on it.
func (w *World) LoseMachine(name string) {
	for i, workload := range w.workloads {
		if _, there := w.machines[name].dirs[workload.dir]; there && w.nodeOfVolume(workload) == name {
			w.workloads[i].expendable = true
		}
	}
	w.lostMachine = true
	delete(w.machines, name)
	w.reconcile()
}

// LoseLoadBalancer destroys the load balancer's machine, if there is one.
func (w *World) LoseLoadBalancer() { w.lb = nil }

// StopKubelet ends a machine's kubelet, and leaves its pods running.
func (w *World) StopKubelet(name string) {
	w.machines[name].kubelet = false
}

// CutOff keeps commands from reaching a machine, which goes on as it is.
func (w *World) CutOff(name string) { w.machines[name].unreachable = true }

// PowerOn starts a machine behind kindlike's back.
func (w *World) PowerOn(name string) {
	w.machines[name].running, w.machines[name].kubelet = true, true
	w.reconcile()
}

// MakeNotReady has a machine's kubelet report a problem.
func (w *World) MakeNotReady(name string) { w.machines[name].notReady = true }

// StallAPI has every API server wait for etcd for some time.
func (w *World) StallAPI(lasting time.Duration) { w.stalledUntil = time.Now().Add(lasting) }

// SetCapacity says how many volumes fit on a machine.
func (w *World) SetCapacity(name string, volumes int) { w.machines[name].capacity = volumes }

// PlantRecord changes one machine's record.
func (w *World) PlantRecord(name string, change func(*record.Record)) error {
	var r record.Record
	if err := json.Unmarshal(w.machines[name].files[record.Path], &r); err != nil {
		return err
	}
	change(&r)
	data, err := json.Marshal(r)
	w.machines[name].files[record.Path] = data
	return err
}

func (w *World) cramped() bool {
	return slices.ContainsFunc(w.Machines(), func(name string) bool { return w.machines[name].capacity < defaultCapacity })
}
