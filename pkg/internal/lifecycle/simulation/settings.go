package simulation

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
)

// BadGate is a feature gate that every component refuses. Feature gates are the only settings.
const BadGate = "Bad"

// ProxyGate is one that only control planes render, for kube-proxy. Only a dry run may have it.
const ProxyGate = "Proxy"

// gates are a machine's feature gates, as a sorted list.
type gates struct {
	written, running string
	// saved is nil without a backup.
	saved *string
}

func gatesOf(c *config.Cluster) string {
	return strings.Join(slices.Sorted(maps.Keys(c.FeatureGates)), " ")
}

func (m *machine) refusesSettings() bool {
	return slices.Contains(strings.Fields(m.gates.running), BadGate)
}

func (d maintainer) component() distro.Component {
	if d.member.ControlPlane() {
		return distro.APIServer
	}
	return distro.Kubelet
}

func (d maintainer) Settings() (distro.Settings, error) {
	settings, document := distro.Settings{}, patch.Object{}
	for name, on := range d.Config.FeatureGates {
		document[name] = on
	}
	settings.Add("featureGates.", document, func(string) distro.Component { return d.component() })
	if on, set := d.Config.FeatureGates[ProxyGate]; set {
		settings = distro.Settings{}
		if d.member.ControlPlane() {
			settings.Add("", patch.Object{ProxyGate: on}, func(string) distro.Component { return distro.KubeProxy })
		}
	}
	return settings, nil
}

func (maintainer) Paths([]distro.Change) []string { return nil }

func (d maintainer) Configure(ctx context.Context, _ []distro.Change) error {
	err := d.change(ctx, "write the settings", func(m *machine) {
		if m.gates.saved == nil {
			d.world.violate("the settings of %s were changed with no backup", m.name)
		}
		d.world.interrupt(m)
		m.gates.written = gatesOf(d.Config)
	})
	if err != nil {
		return err
	}
	return d.Restart(ctx, nil)
}

func (d maintainer) Restart(ctx context.Context, _ []distro.Component) error {
	var crash error
	err := d.change(ctx, "restart with the settings", func(m *machine) {
		m.gates.running = m.gates.written
		if m.refusesSettings() {
			crash = &crashloop.Crash{
				Node: m.name, Component: string(d.component()), Exits: 3, Looping: true, Output: "unrecognized feature gate",
			}
		}
	})
	return cmp.Or(err, crash)
}

func (d maintainer) Publish(ctx context.Context, _ []distro.Component) error {
	return d.change(ctx, "publish the settings", func(*machine) {
		d.world.editProxy(func(c *corev1.Container) { c.Args = []string{gatesOf(d.Config)} })
	})
}

func saveSettings(_ *World, m *machine, _ []string) string {
	m.gates.saved = new(m.gates.written)
	return ""
}

func restoreSettings(w *World, m *machine, _ []string) string {
	if m.gates.saved == nil {
		w.violate("%s was to put back a backup that it does not have", m.name)
		return ""
	}
	m.gates.written = *m.gates.saved
	return ""
}

func discardSettings(_ *World, m *machine, _ []string) string {
	m.gates.saved = nil
	return ""
}

// Gates returns the feature gates that the whole cluster has, or an error if its parts differ.
func (w *World) Gates() (string, error) {
	published := w.proxy().Args[0]
	for _, m := range w.machines {
		if m.gates.written != published || m.gates.running != published {
			return "", fmt.Errorf("the API has the feature gates %q, and %s has %+v", published, m.name, m.gates)
		}
	}
	return published, nil
}
