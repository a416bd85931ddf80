package simulation

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// etcdData is what a member has on its disk.
type etcdData struct {
	// commit is how far its log goes, and is 0 with no data. copied is that of its copy.
	commit, copied uint64
	// damaged data has a log, and etcd does not start with it.
	damaged bool
}

// commitToEtcd has the members that run take one more entry.
func (w *World) commitToEtcd() {
	if !w.hasQuorum() {
		return
	}
	w.commit++
	for _, m := range w.machines {
		if m.etcd {
			m.data.commit = w.commit
		}
	}
}

func (maintainer) EtcdDir() string { return "/etcd" }

func (d maintainer) StopEtcd(ctx context.Context) error {
	return d.change(ctx, "stop etcd", func(m *machine) { m.kubelet, m.apiServer, m.etcd = false, false, false })
}

func (d maintainer) StartAlone(ctx context.Context) error {
	w := d.world
	err := d.reach(d.member).exec(ctx, Call{What: "start etcd alone", Changes: true}, func(m *machine) error {
		if m.data.damaged {
			return errors.New("etcd: invalid database")
		}
		for _, other := range w.machines {
			isNewer := m.data.commit > 0 && other.data.commit > m.data.commit && !other.unreachable
			if other != m && (other.etcd || isNewer) {
				w.violate("%s started alone, though %s runs or has newer data", m.name, other.name)
			}
		}
		if m.data.commit == 0 {
			w.startEmpty()
		}
		w.etcd = []member{{id: uint64(w.next()), address: m.address}}
		m.kubelet = true
		return nil
	})
	if err != nil {
		return err
	}
	return d.member.Etcd.Health(ctx).Problem
}

// startEmpty leaves only what an API server makes by itself. No controller runs until a snapshot brings it back.
func (w *World) startEmpty() {
	clear(w.objects)
	w.makeNamespaces()
	for i := range w.workloads {
		w.workloads[i].removed = true
	}
}

func (d maintainer) Rejoin(plan *steps.Plan, via distro.Member) {
	start := func(ctx context.Context) error {
		return d.change(ctx, "rejoin etcd", func(m *machine) {
			if m.data.commit > 0 {
				d.world.violate("%s joined etcd again with its old data", m.name)
			}
			m.kubelet = true
		})
	}
	for _, do := range []func(context.Context) error{
		func(ctx context.Context) error { return via.Etcd.AddLearner(ctx, d.member.Addresses.V4) },
		start,
		func(ctx context.Context) error { return via.Etcd.Promote(ctx, d.member.Addresses) },
	} {
		plan.Then(steps.Step{Title: distro.RejoiningEtcd, Node: d.member.Name(), Do: do})
	}
}

// readWAL prints a log with one record of etcd's state.
func readWAL(_ *World, m *machine, _ []string) string {
	if m.data.commit == 0 {
		return ""
	}
	state := binary.AppendUvarint([]byte{0x08, 1, 0x18}, m.data.commit)
	entry := append([]byte{0x08, 3, 0x1a, byte(len(state))}, state...)
	return string(append(binary.LittleEndian.AppendUint64(nil, uint64(len(entry))), entry...))
}

func copyEtcd(w *World, m *machine, _ []string) string {
	if m.etcd {
		w.violate("the data of %s was copied under a running etcd", m.name)
	}
	m.data.copied = cmp.Or(m.data.copied, m.data.commit)
	return ""
}

func wipeEtcd(w *World, m *machine, _ []string) string {
	if m.etcd || (m.data.commit > 0 && m.data.copied == 0) {
		w.violate("the data of %s was removed under a running etcd, or with no copy", m.name)
	}
	m.data.commit, m.data.damaged = 0, false
	return ""
}

// LoseEtcdData empties a member's disk, so that it cannot start.
func (w *World) LoseEtcdData(name string) {
	m := w.machines[name]
	m.data.commit, m.etcd = 0, false
	w.reconcile()
}

// DamageEtcdData keeps a member from starting, though its log can be read.
func (w *World) DamageEtcdData(name string) {
	m := w.machines[name]
	m.data.damaged, m.etcd = true, false
	w.reconcile()
}
