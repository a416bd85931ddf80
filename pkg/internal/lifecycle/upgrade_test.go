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

const upgrade = "upgrade cluster 1.35"

// expectVersions takes each node's minor version, in the order of their names.
func (u *user) expectVersions(minors ...int) {
	u.t.Helper()
	u.expect(slices.Equal(u.Versions(), minors), "the versions are %v, want %v", u.Versions(), minors)
}

func (u *user) expectUpgraded(minor int) {
	u.t.Helper()
	u.expectVersions(slices.Repeat([]int{minor}, len(u.Machines()))...)
	u.expect(u.AddonsVersion() == minor, "the add-ons have the version %d, want %d", u.AddonsVersion(), minor)
	u.expectHealthy()
}

func TestRunningAnUpgradeAgainFinishesIt(t *testing.T) {
	for _, file := range []string{"cp1", "cp1 cp2 cp3 w1"} {
		t.Run(file, func(t *testing.T) {
			onSweptKinds(t, file, func(u *user) {
				home := u.VolumeNode("db")
				u.sweep(upgrade, everyStep, func(u *user, r result) {
					if r.err != nil {
						u.must(upgrade)
					}
					u.expectUpgraded(35)
					u.expectVolumeOn("db", home)
				})
			})
		})
	}
}

func TestRunningAnUpgradeOfSomeNodesAgainFinishesIt(t *testing.T) {
	const command = upgrade + " --nodes cp1"
	onSweptKinds(t, "cp1 w1", func(u *user) {
		u.sweep(command, sample, func(u *user, _ result) {
			u.must(command)
			u.expectVersions(35, 34)
			u.expectHealthy()
		})
	})
}

func TestAnUpgradeThatWasCutOffSurvivesAStopAndIsFinishedByApply(t *testing.T) {
	onSweptKinds(t, "cp1 w1", func(u *user) {
		u.sweep(upgrade, sample, func(u *user, _ result) {
			u.must("stop cluster")
			u.must("apply cp1 w1 1.35")
			u.must("reset cluster")
			u.expectUpgraded(35)
		})
	})
}

func TestAnUpgradeKeepsTheSnapshotFromBeforeItsFirstChange(t *testing.T) {
	onSweptKinds(t, "cp1", func(u *user) {
		u.snapshots.Dir = u.t.TempDir()
		for _, fault := range sweptFaults(u.clone().must(upgrade).Calls, sample) {
			next := u.clone()
			next.snapshots.Dir = u.t.TempDir()
			r := next.runWith(upgrade, fault)
			if r.err != nil {
				time.Sleep(time.Second) // A snapshot's name has whole seconds.
				if again := next.must(upgrade); len(again.done.Upgraded.Nodes) > 0 {
					r = again
				}
			}
			next.expectUpgraded(35)
			taken := next.open([]string{r.done.Upgraded.Snapshot})
			next.expect(strings.HasPrefix(taken.KubernetesVersion, "v1.34"), "the snapshot has %s", taken.KubernetesVersion)
			next.expect(len(taken.Volumes) == 1, "the snapshot has the volumes %v", taken.Volumes)
		}
	})
}

func TestTheSnapshotOfAnUpgradeIsTheWayBack(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1", oneDatabase, func(u *user) {
		u.snapshots.Dir = t.TempDir()
		saved := u.Clone()
		u.interrupt(upgrade, simulation.Kill, "w1: begin the upgrade")
		done := u.must(upgrade).done.Upgraded
		name, where := done.Snapshot, "--provider simulation"
		if u.Hosts {
			where = "--config FILE"
		}
		want := "--from-snapshot " + name + " " + where + " --kubernetes-version v1.34.3 --source release"
		u.expect(done.CreateFlags == want, "the way back is %q, want %q", done.CreateFlags, want)
		u.refused("reset cluster "+name, "v1.34.3", "minor version")

		u.must("delete cluster")
		u.World = simulation.New(clusterName, u.Kind)
		u.Expect(saved)
		u.mustRestore("create cluster "+name, saved)
		u.expectVersions(34, 34)
	})
}

func TestTheNewVersionLasts(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1", oneDatabase, func(u *user) {
		done := u.must(upgrade).done.Upgraded
		u.expect(slices.Equal(done.Nodes, []string{"cp1", "w1"}) && done.Version.String() == "v1.35.0", "got %+v", done)
		for _, command := range []string{
			"stop cluster", "start cluster", "create node", "create node control-plane", "reset cluster", "apply cp1 w1",
		} {
			u.must(command)
		}
		u.expectUpgraded(35)
		again := u.must(upgrade)
		u.expectUnchanged(again)
		u.expect(len(again.done.Upgraded.Nodes) == 0, "it upgraded %q again", again.done.Upgraded.Nodes)
	})
}

func TestANewerVersionInTheConfigUpgrades(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1 1.34", oneDatabase, func(u *user) {
		const command = "apply cp1 w1 w2 1.35"
		u.checkDryRun(command)
		done := u.must(command).done
		u.expect(slices.Equal(done.Upgraded.Nodes, []string{"cp1", "w1"}), "it upgraded %q", done.Upgraded.Nodes)
		u.expectUpgraded(35)
		u.expect(len(u.must(command).done.Upgraded.Nodes) == 0, "it upgraded again")
		u.refused("apply cp1 w1 w2 1.34", "cannot be downgraded")
	})
}

func TestNodesCanBeLeftBehind(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 cp2 w1", oneDatabase, func(u *user) {
		u.refused(upgrade+" --nodes cp1 w1", "the kubelet of w1 would be newer than the API server of cp2")
		done := u.must(upgrade + " --nodes cp2").done.Upgraded
		u.expect(slices.Equal(done.Behind, []string{"cp1", "w1"}), "%q are said to be behind", done.Behind)
		u.must("status")
		u.refused("upgrade cluster 1.36", "cp1 has Kubernetes v1.34.3", "cannot be skipped")
		// Its kubelet must not be newer than any API server.
		u.must("apply cp1 cp2 w1 w2")
		u.expectVersions(34, 35, 34, 34)
		u.must(upgrade + " --nodes cp1")
		u.must("apply cp1 cp2 w1 w2 w3")
		u.expectVersions(35, 35, 34, 34, 35)
		u.must("upgrade cluster 1.36")
		u.expectUpgraded(36)
	})
}

func TestAnUpgradeIsFinishedAfterItsLastOldControlPlaneIsDeleted(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 cp2 w1", nil, func(u *user) {
		u.must(upgrade + " --nodes cp1")
		u.must("delete node cp2")
		u.must(upgrade)
		u.must("create node")
		u.expectUpgraded(35)
	})
}

func TestTheDryRunOfAnUpgradeNamesItsSteps(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"cp1", "cp1 cp2 cp3 w1"} {
		onTwoKinds(t, file, oneDatabase, func(u *user) {
			u.checkDryRun(upgrade + " --nodes cp1")
			u.snapshots.Dir = t.TempDir()
			u.must(upgrade + " --dry-run")
			stored, err := u.snapshots.List()
			u.expect(err == nil && len(stored) == 0, "the dry run has taken %d snapshots: %v", len(stored), err)
			u.checkDryRun(upgrade)
		})
	}
}

func TestARefusedUpgradeChangesNothing(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1", oneDatabase, func(u *user) {
		for _, flag := range []string{"", " --dry-run"} {
			u.refused("upgrade cluster 1.36"+flag, "cannot be skipped", "go to 1.35, then 1.36")
			u.refused("apply cp1 w1 w2 +Good 1.36"+flag, "cannot be skipped")
			u.refused("upgrade cluster 1.33"+flag, "cannot be downgraded")
			u.refused("upgrade cluster 1.34.1"+flag, "cannot be downgraded")
			u.refused(upgrade+" --nodes w2"+flag, `node "w2" not found`)
		}
		u.expectUnchanged(u.must("upgrade cluster 1.34"))
	})
}

func TestAnUnhealthyClusterIsNotUpgraded(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 cp2 cp3 w1", oneDatabase, func(healthy *user) {
		for cause, damage := range map[string]func(*user){
			"node w1 is not running;":        func(u *user) { u.must("stop node w1") },
			"the cluster is stopped":         func(u *user) { u.must("stop cluster") },
			"w1 is not running its kubelet":  func(u *user) { u.StopKubelet("w1") },
			"node cp2 has lost its machine":  func(u *user) { u.LoseMachine("cp2") },
			"etcd member of cp3":             func(u *user) { u.LoseEtcdData("cp3") },
			"'kindlike renew certs --name c": func(u *user) { u.AgeCertificates(-time.Hour) },
		} {
			u := healthy.clone()
			damage(u)
			u.refused(upgrade, "is not healthy", cause)
		}
		u := healthy.clone()
		u.MakeNotReady("w1")
		for _, command := range []string{upgrade, "apply " + threeAndOne + " 1.35"} {
			u.refused(command, "is not healthy", "on w1")
		}
	})
}

func TestAnUnfinishedUpgradeShowsAndHoldsOthersBack(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1", oneDatabase, func(u *user) {
		r := u.interrupt(upgrade, simulation.Fail, "w1: install the binaries")
		u.expectError(r, "The upgrade has stopped at node w1")
		u.expect(u.Cordoned("w1"), "a node that is half upgraded takes pods")
		const remedy = "'kindlike upgrade cluster --kubernetes-version 1.35.0 --name c'"
		u.expectError(u.run("status"), "has not got past node w1", remedy)
		u.refused("upgrade cluster 1.36", remedy)
		u.must("apply cp1 w1")
		u.expectUpgraded(35)
	})
}

func TestAnUpgradeLeavesTheUsersCordon(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1 w2", oneDatabase, func(u *user) {
		u.Cordon("w1", true)
		u.interrupt(upgrade, simulation.Kill, "w2: begin the upgrade")
		u.must(upgrade)
		u.expect(u.Cordoned("w1") && !u.Cordoned("w2"), "w1 is not the one node that is cordoned")
		u.Cordon("w1", false)
	})
}

func TestADisruptionBudgetStopsAnUpgradeBeforeItsNode(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1", []simulation.Workload{{Name: "db", Budgeted: true}}, func(u *user) {
		u.expectError(u.run(upgrade), "pod default/db cannot be evicted", "stopped at node w1")
		u.expectVersions(35, 34)
		u.expectHealthy()
		u.DropObstacles()
		u.must(upgrade)
		u.expectUpgraded(35)
	})
}

func TestTheWayBackIsOfferedOnlyWithASnapshotOfJustBefore(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		u := newUser(t, simulation.Kind{}, "cp1 w1 w2", database)
		u.snapshots.Dir = t.TempDir()
		first := u.must(upgrade + " --nodes cp1").done.Upgraded.Snapshot
		time.Sleep(30 * day)
		second := u.must(upgrade + " --nodes w1").done.Upgraded.Snapshot
		u.expect(strings.HasPrefix(first, "c-1.34-20000101-"), "the first is %q", first)
		u.expect(strings.HasPrefix(second, "c-1.35-20000131-"), "the second is %q", second)

		u.interrupt(upgrade, simulation.Kill, "w2: begin the upgrade")
		// Another client finishes it.
		u.snapshots.Dir = t.TempDir()
		r := u.must(upgrade)
		u.expect(r.done.Upgraded.CreateFlags == "", "the way back is %q", r.done.Upgraded.CreateFlags)
		u.expectNote(r, "this machine has no snapshot from before the upgrade")
	})
}

func TestTheAdviceFinishesOnlyTheNodesThatWereAskedFor(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1 w2", nil, func(u *user) {
		u.interrupt(upgrade+" --nodes cp1 w1", simulation.Kill, "cp1: install the binaries")
		u.expectError(u.run("status"), "--kubernetes-version 1.35.0 --nodes cp1,w1 --name c'")
		u.must("upgrade cluster 1.35.0 --nodes cp1 w1")
		u.expectVersions(35, 35, 34)
	})
}

func TestAPatchUpgradeWaitsForTheNewKubelet(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 w1", nil, func(u *user) {
		stale := u.clone()
		stale.FreezeKubeletVersion("w1")
		stale.expectError(stale.run("upgrade cluster 1.34.4"), "the kubelet still reports the version v1.34.3")
		u.must("upgrade cluster 1.34.4")
	})
}

func TestAnUpgradeNeedsTheNewVersionOfEachFileThatWasGiven(t *testing.T) {
	t.Parallel()
	for flag, had := range map[string]func(*record.Record){
		"--source":        func(r *record.Record) { r.Source = "/bundles/1.34" },
		"--distro-binary": func(r *record.Record) { r.Config.DistroBinary = "/k3s" },
		"--distro-images": func(r *record.Record) { r.Config.DistroImages = "/images.tar" },
	} {
		synctest.Test(t, func(t *testing.T) {
			u := newUser(t, simulation.Kind{}, "cp1")
			u.check(u.PlantRecord("cp1", had))
			u.refused(upgrade, "new one as "+flag)
		})
	}
}

func TestApplyRefusesAndAsksBeforeItUpgrades(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"cp1", "cp1 w2"} {
		command := "apply " + file + " +Good 1.35 --prune"
		onTwoKinds(t, "cp1 w1", []simulation.Workload{{Name: "db", HandMade: true}}, func(u *user) {
			u.refused(command, "default/db on w1", "--discard-volumes")
			var asked int
			u.confirmRemoval = func([]string, []lifecycle.VolumeChange) error {
				if asked++; asked == 1 {
					return errors.New("declined")
				}
				return nil
			}
			u.refused(command+" --discard-volumes", "declined")
			u.must(command + " --discard-volumes")
			u.expect(asked == 2, "the two commands asked %d times", asked)
			u.expectUpgraded(35)
		})
	}
}

func TestNodesOnTheirWayOutDoNotHoldAnUpgradeUp(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		before func(*user)
		file   string
	}{
		{func(*user) {}, "cp1 cp2 cp3"},
		{func(u *user) { u.must("stop node w1") }, "cp1 cp2 cp3"},
		{func(u *user) { u.must("stop node w1") }, "cp1 cp2 cp3 w2"},
		{func(u *user) { u.lose("cp2") }, threeAndOne},
	} {
		synctest.Test(t, func(t *testing.T) {
			command := "apply " + test.file + " +Good 1.35 --prune"
			u := newUser(t, simulation.Kind{}, threeAndOne, database)
			u.snapshots.Dir = t.TempDir()
			test.before(u)
			dry, run := u.must(command+" --dry-run"), u.must(command)
			u.expectUnchanged(dry)
			u.expect(slices.Equal(dry.steps, run.steps), "the dry run names\n%q, and the run takes\n%q", dry.steps, run.steps)
			u.expect(len(run.done.Upgraded.Nodes) == 3, "it upgraded %q", run.done.Upgraded.Nodes)
			u.expectUpgraded(35)
			u.expectGates("Good")
		})
	}
}
