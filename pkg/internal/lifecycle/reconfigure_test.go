package lifecycle_test

import (
	"reflect"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/simulation"
)

const badGate = " +" + simulation.BadGate

func (u *user) expectGates(want string) {
	u.t.Helper()
	got, err := u.Gates()
	u.check(err)
	u.expect(got == want, "the feature gates are %q, want %q", got, want)
	u.expectHealthy()
}

func TestRunningAChangeOfSettingsAgainFinishesIt(t *testing.T) {
	for _, file := range []string{"cp1", "cp1 cp2 w1"} {
		t.Run(file, func(t *testing.T) {
			command := "apply " + file + " +Good"
			onSweptKinds(t, file, func(u *user) {
				u.sweep(command, everyStep, func(u *user, _ result) {
					u.must(command)
					u.expectGates("Good")
				})
			})
		})
	}
}

func TestAfterAStartAllNodesAndTheBaselineHaveTheSameSettings(t *testing.T) {
	onSweptKinds(t, "cp1 w1", func(u *user) {
		u.sweep("apply cp1 w1 +Good", sample, func(u *user, _ result) {
			u.must("stop cluster")
			u.must("start cluster")
			gates, err := u.Gates()
			u.check(err)
			u.must("reset cluster")
			u.expectGates(gates)
		})
	})
}

func TestABadSettingIsRolledBackWhateverGoesWrong(t *testing.T) {
	for _, file := range []string{"cp1", threeAndOne} {
		t.Run(file, func(t *testing.T) {
			onSweptKinds(t, file+" +Good", func(u *user) {
				var turn int
				u.sweep("apply "+file+badGate, everyStep, func(u *user, r result) {
					u.expect(r.err != nil, "it did not fail")
					turn++
					u.must([]string{"start cluster", "apply " + file + " +Good"}[turn%2])
					u.expectGates("Good")
				})
			})
		})
	}
}

func TestTheErrorOfABadSettingQuotesItsComponent(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"cp1", threeAndOne} {
		onTwoKinds(t, file, oneDatabase, func(u *user) {
			r := u.run("apply " + file + " w2" + badGate)
			u.expectError(r, "kube-apiserver", "cp1", "unrecognized feature gate", "The settings were rolled back")
			for _, call := range r.Calls {
				u.expect(call.What != "cp2: write the settings" && call.What != "make w2", "it went on to %q", call.What)
			}
			u.expectGates("")
		})
	}
}

func TestNewSettingsLast(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1", oneDatabase, func(u *user) {
		u.expect(u.must("apply cp1 w1 w2 +Good").done.Reconfigured, "it reports no change")
		for _, command := range []string{"stop cluster", "start cluster", "create node", "reset cluster", upgrade} {
			u.must(command)
		}
		u.expectGates("Good")
		u.expect(!u.must("apply cp1 w1 w2 +Good").done.Reconfigured, "it changed the settings again")
		u.must("apply cp1 w1 w2")
		u.expectGates("")
	})
}

func TestSettingsAndTheVersionChangeInOneCommand(t *testing.T) {
	const command = "apply cp1 w1 +Good 1.35"
	onSweptKinds(t, "cp1 w1", func(u *user) {
		u.checkDryRun(command)
		u.sweep(command, sample, func(u *user, _ result) {
			u.must(command)
			u.expectGates("Good")
			u.expectUpgraded(35)
		})
	})
}

func TestTheDryRunShowsTheDifferenceAndWhatRestarts(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 cp2 w1", oneDatabase, func(u *user) {
		const command = "apply cp1 cp2 w1 +Good"
		u.checkDryRun(command)
		change := func(component distro.Component, nodes ...string) lifecycle.SettingChange {
			return lifecycle.SettingChange{
				Change: distro.Change{Name: "featureGates.Good", To: "true", Component: component}, Nodes: nodes,
			}
		}
		want := []lifecycle.SettingChange{change(distro.APIServer, "cp1", "cp2"), change(distro.Kubelet, "w1")}
		got := u.must(command + " --dry-run").preview.Settings
		u.expect(reflect.DeepEqual(got, want), "got %+v, want %+v", got, want)
		got = u.must("apply cp1 cp2 w1 --dry-run +" + simulation.ProxyGate).preview.Settings
		u.expect(len(got) == 1 && len(got[0].Nodes) == 3, "kube-proxy is said to restart for %+v", got)
	})
}

func TestARefusedChangeOfSettingsChangesNothing(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1 w2", oneDatabase, func(u *user) {
		u.refused("apply cp1 w1 w2 +Good 10.9.0.0/16", "networking.podSubnet: cannot be changed")
		u.refused("apply cp1 w1 w2 +Good registry", "the port is already in use")
		// apply does not start a node that its config does not list.
		u.must("stop node w1")
		u.refused("apply cp1 w2 +Good", "is not healthy", "node w1 is not running")
		u.must("apply cp1 w1 w2 +Good")
		u.expectGates("Good")
	})
}

func TestAnOlderSnapshotDoesNotBringBackItsSettings(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1", oneDatabase, func(u *user) {
		saved := u.save()
		u.must("apply cp1 +Good")
		u.mustRestore("reset cluster s", saved)
		u.expectGates("Good")
	})
}
