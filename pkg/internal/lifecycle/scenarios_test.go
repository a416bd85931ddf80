package lifecycle_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/simulation"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// onEachKind tries a scenario on a cluster with workloads, and checks that it ends with every job finished.
func onEachKind(t *testing.T, file string, workloads []simulation.Workload, scenario func(*user)) {
	t.Helper()
	onKinds(t, kinds, file, workloads, scenario)
}

func onKinds(
	t *testing.T, chosen []simulation.Kind, file string, workloads []simulation.Workload, scenario func(*user),
) {
	t.Helper()
	for _, kind := range chosen {
		synctest.Test(t, func(t *testing.T) {
			u := newUser(t, kind, file, workloads...)
			scenario(u)
			u.check(u.CheckSettled())
			u.must("status")
		})
	}
}

func (u *user) expectVolumeOn(workload, node string) {
	u.t.Helper()
	u.expect(u.VolumeNode(workload) == node, "the volume of %s is on %q, want %q", workload, u.VolumeNode(workload), node)
}

func (u *user) expectNote(r result, words string) {
	u.t.Helper()
	u.expect(strings.Contains(r.notes, words), "want a note with %q, got %q", words, r.notes)
}

var oneDatabase = []simulation.Workload{database}

func TestApplyTakesBackARemovalThatWasKilled(t *testing.T) {
	t.Parallel()
	onEachKind(t, "cp1 w1", oneDatabase, func(u *user) {
		u.interrupt("delete node w1", simulation.Kill, "eviction")
		u.must("stop cluster")
		r := u.must("apply cp1 w1")
		u.expectVolumeOn("db", "w1")
		u.expect(!slices.Contains(r.steps, "Removing machines: w1"), "w1 was made anew")
	})
}

func TestAVolumeFollowsItsPodToAWorkerThatIsMadeAgain(t *testing.T) {
	t.Parallel()
	for _, killedAt := range []string{"receive", "POST /api/v1/persistentvolumes", "DELETE /api/v1/nodes"} {
		onEachKind(t, "cp1 w1", oneDatabase, func(u *user) {
			u.interrupt("delete node w1", simulation.Kill, killedAt)
			u.must("apply cp1 w1")
			u.expectVolumeOn("db", "w1")
		})
	}
}

func TestAStoppedNodesVolumesMove(t *testing.T) {
	t.Parallel()
	for _, removal := range []string{"delete node w1", "apply cp1 --prune"} {
		onEachKind(t, "cp1 w1", oneDatabase, func(u *user) {
			u.must("stop node w1")
			u.expectNote(u.must(removal), "Moved the volume default/db to cp1")
		})
	}
}

func TestVolumesGoWhereTheirPodsCanRun(t *testing.T) {
	t.Parallel()
	selecting := func(tier string) simulation.Workload {
		return simulation.Workload{Name: tier, NodeSelector: map[string]string{"tier": tier}}
	}
	workloads := []simulation.Workload{selecting("b"), selecting("c")}
	onEachKind(t, "cp1 w1:a w2:b w3:c", workloads, func(u *user) {
		u.must("apply cp1 w1:a w2:c w4:b --prune")
		u.expectVolumeOn("c", "w2")
		u.expectVolumeOn("b", "w4")
	})
	onEachKind(t, "cp1 w1:a w2:b w3:c", workloads, func(u *user) {
		u.expectNote(u.must("delete node w3"), "no node with room can run the pod of the volume default/c")
		u.must("apply cp1 w1:a w2:b w3:c")
		u.expectVolumeOn("c", "w3")
	})
}

func TestTheFirstWorkerTakesTheVolumesOfPodsThatCanMove(t *testing.T) {
	t.Parallel()
	workloads := []simulation.Workload{database, {Name: "tolerant", Tolerant: true}, {Name: "guarded", Budgeted: true}}
	onEachKind(t, "cp1", workloads, func(u *user) {
		u.must("apply cp1 w1")
		u.expectVolumeOn("db", "w1")
		u.expectVolumeOn("tolerant", "cp1")
		u.expectVolumeOn("guarded", "cp1")
	})
}

func TestDataThatCannotBeSavedIsRefusedBeforeAnyChange(t *testing.T) {
	t.Parallel()
	handMade := simulation.Workload{Name: "db", HandMade: true}
	for _, test := range []struct {
		workload        simulation.Workload
		before          func(*user)
		command, reason string
	}{
		{database, func(u *user) { u.LoseMachine("w1") }, "apply cp1 w1", "its machine is gone"},
		{database, func(u *user) { u.LoseMachine("w1") }, "delete node w1", "its machine is gone"},
		{handMade, func(*user) {}, "apply cp1 w2 --prune", "only volumes that the default StorageClass"},
		{database, func(u *user) { u.SetCapacity("cp1", 0) }, "delete node w1", "no node has room"},
	} {
		onEachKind(t, "cp1 w1", []simulation.Workload{test.workload}, func(u *user) {
			test.before(u)
			u.refused(test.command, "default/db on w1: "+test.reason, "--discard-volumes")
			u.refused(test.command+" --dry-run", "default/db on w1: "+test.reason)
			u.expect(errors.Is(u.run(test.command).err, lifecycle.ErrVolumesAtRisk), "the error is not ErrVolumesAtRisk")
			if u.Kind == kinds[0] {
				u.tryEach(test.command+" --discard-volumes", "/persistentvolumeclaims")
			}
			u.expectNote(u.must(test.command+" --discard-volumes"), "Discarded the volume default/db on w1")
		})
	}
}

func TestAFailedJoinKeepsANodeThatHasAVolumeAlready(t *testing.T) {
	t.Parallel()
	onEachKind(t, "cp1", []simulation.Workload{{Name: "db", NodeSelector: map[string]string{"tier": "a"}}}, func(u *user) {
		u.interrupt("apply cp1 w1:a", simulation.Fail, "serviceaccounts")
		u.must("apply cp1 w1:a")
		u.expectVolumeOn("db", "w1")
	})
}

func TestAControlPlaneThatWasMadeAgainCanSeeAnotherOut(t *testing.T) {
	t.Parallel()
	onEachKind(t, "cp1", oneDatabase, func(u *user) {
		u.interrupt("apply cp2 --prune", simulation.Kill, "make cp2")
		u.must("apply cp2 --prune")
	})
}

func TestALostNodeWithNoVolumesNeedsNoFlag(t *testing.T) {
	t.Parallel()
	onEachKind(t, "cp1 w1 w2", oneDatabase, func(u *user) {
		u.LoseMachine("w1")
		u.must("delete node w1")
	})
}

func TestAFailedMoveLeavesNoCopyAndNoUntaintedControlPlane(t *testing.T) {
	t.Parallel()
	onEachKind(t, "cp1 w1", oneDatabase, func(u *user) {
		u.interrupt("delete node w1", simulation.Fail, ": receive")
		u.expectVolumeOn("db", "w1")
		u.expect(len(u.Taints("cp1")) == 1, "cp1 has the taints %v", u.Taints("cp1"))
	})
}

func TestNothingWritesToAVolumeWhileItMoves(t *testing.T) {
	t.Parallel()
	workloads := []simulation.Workload{database, {Name: "daemon", Daemon: true}}
	onEachKind(t, "cp1 w1", workloads, func(u *user) { u.must("delete node w1") })
	onEachKind(t, "cp1 w1", workloads, func(u *user) {
		u.StopKubelet("w1")
		u.must("delete node w1")
	})
}

func TestADisruptionBudgetHoldsWhateverTheKubeletSays(t *testing.T) {
	t.Parallel()
	onEachKind(t, "cp1 w1", []simulation.Workload{{Name: "db", Budgeted: true}}, func(u *user) {
		u.StopKubelet("w1")
		err := u.run("delete node w1").err
		u.expect(err != nil && strings.Contains(err.Error(), "pod default/db cannot be evicted"), "got %v", err)
		u.expect(!strings.Contains(err.Error(), "stop"), "the error advises a stop: %v", err)
		u.must("start cluster")
	})
}

func TestReplicasUnderOneBudgetLeaveInTurn(t *testing.T) {
	t.Parallel()
	replicas := []simulation.Workload{{Name: "db0", Replica: true}, {Name: "db1", Replica: true}}
	onEachKind(t, "cp1 w1", replicas, func(u *user) {
		const command = "apply cp1 w2 --prune"
		if u.Kind == kinds[0] {
			u.tryEach(command, "volume-")
		}
		u.must(command)
	})
}

func TestOnlyTheVolumesThatWereNamedAreDiscarded(t *testing.T) {
	t.Parallel()
	onEachKind(t, "cp1 w1", []simulation.Workload{database, {Name: "other", HandMade: true}}, func(u *user) {
		const command = "delete node w1 --discard-volumes"
		calls := u.clone().run(command).Calls
		i := slices.IndexFunc(calls, func(call simulation.Call) bool {
			return strings.Contains(call.What, "volume-size") && call.Repeat == 1
		})
		err := u.runWith(command, simulation.Fault{Call: calls[i], Mode: simulation.Fail}).err
		u.expect(errors.Is(err, lifecycle.ErrVolumesAtRisk), "got %v", err)
		u.must(command)
	})
}

func TestStartAndApplyRepair(t *testing.T) {
	t.Parallel()
	for _, repair := range []string{"start cluster", "apply cp1 w1"} {
		for _, damage := range []func(*user){
			func(u *user) { u.interrupt("stop node cp1", simulation.Cancel, "kubelet-stop") },
			func(u *user) { u.interrupt("stop cluster", simulation.Kill, "w1: containers-stop") },
			func(u *user) {
				u.LoseLoadBalancer()
				u.must("stop cluster")
			},
		} {
			onEachKind(t, "cp1 w1", oneDatabase, func(u *user) {
				damage(u)
				u.expect(u.run("status").err != nil, "status finds nothing wrong")
				u.must(repair)
			})
		}
	}
}

func TestARecordThatOnlyAMinorityTookIsOutranked(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		u := newUser(t, simulation.Kind{}, "cp1 cp2 cp3 w1:a")
		u.must("stop node cp1")
		u.check(u.PlantRecord("cp1", func(r *record.Record) {
			*r = r.InPhase(record.Leaving, "w1")
			r.Generation++
		}))
		unreadable := simulation.Fault{Call: simulation.Call{What: "cp1: read " + record.Path}, Mode: simulation.Fail}
		u.check(u.runWith("apply cp2 cp3 w1:b", unreadable).err)
		u.must("start cluster")
		u.check(u.CheckSettled())
	})
}

func TestAChangeNeedsItsRecordOnAQuorum(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		u := newUser(t, simulation.Kind{}, "cp1 cp2 w1")
		err := u.interrupt("delete node w1", simulation.Fail, "cp2: write "+record.Path).err
		u.expect(strings.Contains(err.Error(), "too few control planes have taken"), "got %v", err)
		u.expect(u.Running("w1"), "w1 was removed")
	})
}

func TestAControlPlaneThatJoinsGetsTheCreatesTimeout(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		u := newUser(t, simulation.Kind{}, "cp1")
		u.timeout = time.Hour
		got := u.must("create node control-plane").LastRendered
		u.expect(got.Timeout == time.Hour && got.CreateTimeout == time.Minute,
			"got %v and %v", got.Timeout, got.CreateTimeout)
	})
}

func TestNodesJoinUnderThePatchRulesOfTheCreate(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		u := newUser(t, simulation.Kind{}, "")
		expect := func(want record.PatchRules, commands ...string) {
			for _, command := range commands {
				got := u.must(command).LastRendered
				u.expect(got.Config != nil && got.PatchRules == want, "got the rules %d, want %d", got.PatchRules, want)
				u.expect(len(got.Config.KubeadmConfigPatches) == 1, "the patch is gone")
			}
		}
		expect(record.CurrentPatchRules, "apply cp1 v1beta2", "apply cp1 w1 v1beta2")
		for _, name := range u.Machines() {
			u.check(u.PlantRecord(name, func(r *record.Record) { r.FormatVersion, r.PatchRules = 1, 0 }))
		}
		// The first change rewrites the record in the current format.
		expect(record.OriginalPatchRules, "apply cp1 w1 v1beta2", "create node control-plane", "create node control-plane")
		u.must("delete cluster")
		expect(record.CurrentPatchRules, "apply cp1 v1beta2")
	})
}

// A node whose containerd is broken may be the very one that is being replaced.
func TestANodeJoinsThoughTheLoadedImagesCannotBeRead(t *testing.T) {
	t.Parallel()
	onEachKind(t, "cp1 w1", nil, func(u *user) {
		broken := simulation.Call{What: "w1: dial /run/containerd/containerd.sock"}
		r := u.runWith("apply cp1 w2 --prune", simulation.Fault{Call: broken, Mode: simulation.Fail})
		u.check(r.err)
		u.expectNote(r, "the new nodes lack any images that were loaded")
	})
}

func TestANodeJoinsThoughNoKubeletRuns(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		u := newUser(t, simulation.Kind{}, "cp1")
		u.StopKubelet("cp1")
		u.must("create node")
	})
}
