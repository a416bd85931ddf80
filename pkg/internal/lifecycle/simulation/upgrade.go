package simulation

import (
	"cmp"
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// firstVersion is that of a new cluster.
const firstVersion = "1.34.3"

// versions are those of a machine's software.
type versions struct {
	// staged is waiting to be installed. kubelet and apiServer are those that run.
	staged, installed, kubelet, apiServer kubeversion.Version
	// frozen is set if the old kubelet goes on running.
	frozen bool
}

// updater implements [provider.Updater].
type updater struct{ handle }

func (u updater) Installed(ctx context.Context) (image provider.ResolvedImage, err error) {
	return image, u.exec(ctx, Call{What: "read the version"}, func(m *machine) error {
		image.Version, image.Source = m.versions.installed, "release"
		return nil
	})
}

func (u updater) FetchUpgrade(
	_ context.Context, _ provider.ResolvedImage, to nodeimage.Request, _ node.HostRequirements,
) (provider.Upgrade, error) {
	version, err := kubeversion.Parse(to.KubernetesVersion)
	version.Patch = cmp.Or(version.Patch, "0")
	upgrade := provider.Upgrade{ResolvedImage: provider.ResolvedImage{Version: version, Source: to.Source}}
	upgrade.Stage = func(ctx context.Context) error {
		return u.exec(ctx, Call{What: "stage", Changes: true}, func(m *machine) error {
			m.versions.staged = version
			return nil
		})
	}
	upgrade.Install = func(ctx context.Context) error {
		return u.exec(ctx, Call{What: "install the binaries", Changes: true}, func(m *machine) error {
			if m.versions.staged != version {
				u.world.violate("%s was to install %s, and had staged %s", m.name, version, m.versions.staged)
			}
			m.versions.installed = version
			return nil
		})
	}
	return upgrade, err
}

func (updater) Runtime(context.Context) (provider.Runtime, error) {
	return provider.Runtime{RegistryDir: "/registries"}, nil
}

func (u updater) PutAgent(ctx context.Context) error {
	return u.exec(ctx, Call{What: "put the agent"}, func(*machine) error { return nil })
}

func (u updater) Claim(ctx context.Context, _ ...string) error {
	return u.exec(ctx, Call{What: "claim"}, func(*machine) error { return nil })
}

func (driver) UpgradePolicy() distro.UpgradePolicy { return distro.UpgradePolicy{MaxKubeletSkew: 3} }

// maintainer implements [distro.Maintainer].
type maintainer struct {
	installer
	member distro.Member
}

func (d installer) Maintain(name string) distro.Maintainer { return maintainer{d, d.Named(name)} }

func (d maintainer) change(ctx context.Context, what string, do func(*machine)) error {
	return d.reach(d.member).exec(ctx, Call{What: what, Changes: true}, func(m *machine) error {
		do(m)
		return nil
	})
}

func (maintainer) Stage(context.Context) error { return nil }

// Upgrade leaves the machine with no API server and no kubelet from its first call to its last.
func (d maintainer) Upgrade(ctx context.Context, first bool, install func(context.Context) error) error {
	w, to := d.world, d.member.Version
	err := d.change(ctx, "begin the upgrade", func(m *machine) {
		w.checkMayUpgrade(m, to, first)
		w.interrupt(m)
		m.kubelet, m.apiServer = false, false
		m.versions.apiServer = to
	})
	if err != nil {
		return err
	}
	if err := install(ctx); err != nil {
		return err
	}
	return d.change(ctx, "start the new kubelet", func(m *machine) { m.kubelet = true })
}

func (w *World) checkMayUpgrade(m *machine, to kubeversion.Version, first bool) {
	if object := get[*corev1.Node](w, nodes, "", m.name); len(w.machines) > 1 && !object.Spec.Unschedulable {
		w.violate("%s was upgraded and not cordoned", m.name)
	}
	led := first || m.role != config.ControlPlane
	for _, other := range w.machines {
		isControlPlane := other.role == config.ControlPlane
		led = led || (isControlPlane && other.versions.apiServer == to)
		if isControlPlane && m.role != config.ControlPlane && other.versions.apiServer.Compare(to) < 0 {
			w.violate("the kubelet of %s got %s before the API server of %s", m.name, to, other.name)
		}
	}
	if !led {
		w.violate("%s was to follow an upgrade to %s that no control plane had begun", m.name, to)
	}
	for id, c := range m.containers {
		// The others have no pod to evict.
		if len(w.machines) > 1 && id == c.workload && !w.workload(c.workload).Daemon {
			w.violate("%s was upgraded under the pod of %s", m.name, c.workload)
		}
	}
}

// interrupt comes before an API server restarts. Its clients must have been sent to another, if one serves.
func (w *World) interrupt(m *machine) {
	if m.role != config.ControlPlane || !w.serving(m) {
		return
	}
	for _, other := range w.machines {
		switch {
		case other == m || other.role != config.ControlPlane || !m.recordsAsMember(other.name):
		case !w.serving(other):
			w.violate("the API server of %s restarted while that of %s was down", m.name, other.name)
		case !w.Hosts && (w.leadsTo(m) || !w.leadsTo(other)):
			w.violate("the API server of %s restarted while the load balancer had %v", m.name, w.lb.backends)
		}
	}
}

// recordsAsMember is false of a node that is half made or half removed, and so gets no clients.
func (m *machine) recordsAsMember(name string) bool {
	var r record.Record
	_ = json.Unmarshal(m.files[record.Path], &r) // Without a record, there are no members.
	return r.Find(name) != nil && r.Find(name).Phase == record.Member
}

func (d maintainer) FinishUpgrade(ctx context.Context) error {
	return d.change(ctx, "upgrade the add-ons", func(m *machine) {
		d.world.editProxy(func(c *corev1.Container) { c.Image = m.versions.apiServer.String() })
	})
}

// Versions returns the minor version that each machine's kubelet runs, in the order of their names.
func (w *World) Versions() (minors []int) {
	for _, name := range w.Machines() {
		minors = append(minors, w.machines[name].versions.kubelet.Minor)
	}
	return minors
}

// FreezeKubeletVersion has a machine's kubelet keep its version, whatever is installed.
func (w *World) FreezeKubeletVersion(name string) { w.machines[name].versions.frozen = true }

// Cordon is as kubectl's.
func (w *World) Cordon(name string, cordoned bool) {
	object := get[*corev1.Node](w, nodes, "", name).DeepCopy()
	object.Spec.Unschedulable = cordoned
	w.put(nodes, object)
	w.reconcile()
}

// Cordoned reports whether a Node is.
func (w *World) Cordoned(name string) bool {
	return get[*corev1.Node](w, nodes, "", name).Spec.Unschedulable
}
