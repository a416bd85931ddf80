package lifecycle_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/simulation"
)

const (
	recoverCluster = "recover cluster"
	recoveryAdvice = "'kindlike recover cluster --name c'"
	threeAndOne    = "cp1 cp2 cp3 w1"
)

func (u *user) lose(names ...string) {
	u.note("lose %q", names)
	for _, name := range names {
		u.LoseMachine(name)
	}
}

func (u *user) loseEtcdData(names ...string) {
	u.note("lose etcd's data on %q", names)
	for _, name := range names {
		u.LoseEtcdData(name)
	}
}

func (u *user) expectMachines(names ...string) {
	u.t.Helper()
	u.expect(slices.Equal(u.Machines(), names), "the machines are %q, want %q", u.Machines(), names)
	u.expectHealthy()
}

// finishRecovery runs the command again, which is refused if the first had nothing left to do but to wait.
func (u *user) finishRecovery(command string, first result) {
	u.t.Helper()
	if first.err == nil {
		return
	}
	if again := u.run(command); again.err != nil {
		u.expectError(again, "has a quorum")
	}
}

func TestRunningARecoveryAgainFinishesIt(t *testing.T) {
	for name, test := range map[string]struct {
		damage func(*user)
		left   []string
	}{
		"machines lost": {func(u *user) { u.lose("cp1", "cp3") }, []string{"cp2", "w1"}},
		"data lost":     {func(u *user) { u.loseEtcdData("cp1", "cp3") }, []string{"cp1", "cp2", "cp3", "w1"}},
	} {
		t.Run(name, func(t *testing.T) {
			onSweptKinds(t, threeAndOne, func(u *user) {
				test.damage(u)
				u.sweep(recoverCluster, everyStep, func(u *user, r result) {
					u.finishRecovery(recoverCluster, r)
					u.expectMachines(test.left...)
				})
			})
		})
	}
}

func TestRunningARecoveryFromASnapshotAgainFinishesIt(t *testing.T) {
	const command = recoverCluster + " s"
	onSweptKinds(t, "cp1 cp2 w1", func(u *user) {
		u.save()
		u.loseEtcdData("cp1", "cp2")
		u.refused(recoverCluster, "has any of etcd's data left", "--snapshot")
		u.sweep(command, everyStep, func(u *user, r result) {
			u.finishRecovery(command, r)
			u.expectMachines("cp1", "cp2", "w1")
			u.expectVolumeOn("db", "w1")
		})
	})
}

func TestARecoveredClusterGrowsBack(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, threeAndOne, oneDatabase, func(u *user) {
		u.lose("cp1", "cp2")
		for _, command := range []string{"status", "start cluster", "apply " + threeAndOne, "create node", upgrade} {
			u.refused(command, recoveryAdvice)
		}
		u.must(recoverCluster)
		u.expectMachines("cp3", "w1")
		u.must("apply " + threeAndOne)
		u.expectMachines("cp1", "cp2", "cp3", "w1")
		u.must("reset cluster")
	})
}

func TestARecoveryAsksFirstAndTakesTheNewestData(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 cp2 cp3 cp4 cp5", nil, func(u *user) {
		u.must("stop node cp1")
		u.must("create node")
		u.lose("cp2", "cp4", "cp5")
		var asked lifecycle.Recovery
		declined := errors.New("declined")
		u.confirm = func(r lifecycle.Recovery) error {
			asked = r
			return declined
		}
		r := u.run(recoverCluster)
		u.expect(errors.Is(r.err, declined), "got %v", r.err)
		u.expect(asked.From == "cp3" && slices.Equal(asked.Rejoining, []string{"cp1"}) &&
			slices.Equal(asked.Lost, []string{"cp2", "cp4", "cp5"}) && asked.Copy != "", "it asked about %+v", asked)
		// Only a machine that runs can be asked how new its data is.
		r.Calls = slices.DeleteFunc(r.Calls, func(call simulation.Call) bool { return call.What == "cp1: start" })
		u.expectUnchanged(r)
		u.confirm = nil
		u.must(recoverCluster)
	})
}

func TestARecoveryIsRefusedWhileItIsNotNeeded(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, threeAndOne, oneDatabase, func(healthy *user) {
		healthy.save()
		for _, test := range []struct {
			damage  func(*user)
			refusal string
		}{
			{func(*user) {}, "has a quorum"},
			{func(u *user) { u.lose("cp1") }, "has a quorum"},
			{func(u *user) { u.loseEtcdData("cp2") }, "has a quorum"},
			{func(u *user) { u.must("stop node cp1 cp2") }, "'kindlike start cluster --name c'"},
			{func(u *user) { u.must("stop cluster") }, "'kindlike start cluster --name c'"},
			{func(u *user) { u.AgeCertificates(-day) }, "'kindlike renew certs --name c'"},
			{func(u *user) { u.lose("cp1", "cp2", "cp3") }, "no control plane"},
		} {
			u := healthy.clone()
			test.damage(u)
			u.refused(recoverCluster, test.refusal)
			u.refused(recoverCluster+" s", test.refusal)
		}
	})
}

func TestAnUnfinishedRecoveryHoldsOtherCommandsBack(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1", oneDatabase, func(u *user) {
		u.save()
		u.loseEtcdData("cp1")
		u.interrupt(recoverCluster+" s", simulation.Kill, "start etcd alone")
		for _, command := range []string{
			"status", "start cluster", "apply cp1 w1", "delete node w1", "reset cluster", upgrade, renew, recoverCluster,
		} {
			u.refused(command, "'kindlike recover cluster --snapshot s --name c'")
		}
		u.must(recoverCluster + " s")
	})
}

func TestARecoveryRefusesTheSnapshotOfAnotherCluster(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1", nil, func(u *user) {
		u.save()
		other := newUser(u.t, u.Kind, "cp1")
		other.snapshots = u.snapshots
		other.loseEtcdData("cp1")
		other.refused(recoverCluster+" s", "is of another cluster", "--from-snapshot")
	})
}

func TestARecoveryLeavesTheLossOfVolumesToTheUser(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 cp2 cp3", oneDatabase, func(u *user) {
		u.expectVolumeOn("db", "cp3")
		u.lose("cp2", "cp3")
		const remedy = "delete node cp2 cp3 --discard-volumes"
		for range 2 {
			u.expectError(u.run(recoverCluster), "the API works again", "default/db", "'kindlike "+remedy+" --name c'")
		}
		u.must(remedy)
	})
}

func TestDamagedDataIsRecoveredFromASnapshot(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1", oneDatabase, func(u *user) {
		u.save()
		u.must("apply cp1 w1 +Good")
		u.DamageEtcdData("cp1")
		u.expectError(u.run(recoverCluster), "invalid database", "If the data of cp1 is damaged, add --snapshot")
		u.must(recoverCluster + " s")
		// The nodes still have the newer settings.
		u.expectGates("Good")
	})
}

func TestHostsThatCannotBeReachedMayStillHaveAQuorum(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		u := newUser(t, simulation.Kind{Hosts: true}, "cp1 cp2 cp3", database)
		u.must("stop node cp1")
		serving := u.clone()
		u.must("stop node cp2 cp3 --kill")
		for _, name := range []string{"cp2", "cp3"} {
			serving.CutOff(name)
			u.CutOff(name)
		}
		serving.expectError(serving.run(recoverCluster), "has a quorum")

		returning := u.clone()
		returning.confirm = func(lifecycle.Recovery) error {
			returning.PowerOn("cp2")
			return nil
		}
		returning.expectError(returning.run(recoverCluster), "has a quorum")

		const remedy = "delete node cp2 cp3 --discard-volumes --forget"
		u.expectError(u.run(recoverCluster), "the API works again", "'kindlike "+remedy+" --name c'")
	})
}

func TestARecoveryRenewsWhatHasExpiredMeanwhile(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, threeAndOne, oneDatabase, func(u *user) {
		u.must("stop cluster")
		u.lose("cp1", "cp2")
		u.AgeCertificates(-day)
		u.must(recoverCluster)
		u.must("start node w1")
		u.expectRenewed()
	})
}

func TestARecoveryDoesNotFinishTheRemovalOfANodeThatRuns(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 cp2 cp3", oneDatabase, func(u *user) {
		u.interrupt("delete node cp3", simulation.Kill, "eviction")
		u.refused(recoverCluster, "has a quorum")
		u.must("apply cp1 cp2 cp3")
	})
}
