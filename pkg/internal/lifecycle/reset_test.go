package lifecycle_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/simulation"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
)

func (u *user) createSnapshot(ctx context.Context, c *lifecycle.Cluster, name string) error {
	draft, err := u.snapshots.Begin(ctx, name)
	u.check(err)
	defer draft.Close()
	taken, err := c.CreateSnapshot(ctx, draft)
	if err != nil {
		return err
	}
	return draft.Commit(taken)
}

// open returns the snapshot that a command names, or nil.
func (u *user) open(names []string) *snapshot.Opened {
	if len(names) == 0 {
		return nil
	}
	opened, err := u.snapshots.Open(u.t.Context(), names[0])
	u.check(err)
	u.t.Cleanup(opened.Close)
	return opened
}

func (u *user) reset(ctx context.Context, c *lifecycle.Cluster, names []string, keepPods bool) error {
	_, err := c.Reset(ctx, lifecycle.ResetOptions{Snapshot: u.open(names), KeepPods: keepPods})
	return err
}

// save takes the snapshot s, and returns the world as it was.
func (u *user) save() *simulation.World {
	u.t.Helper()
	u.snapshots.Dir = u.t.TempDir()
	saved := u.Clone()
	u.must("create snapshot s")
	return saved
}

// spoil changes what there is, and adds a workload.
func (u *user) spoil(name string) {
	u.Deploy(simulation.Workload{Name: name})
	u.Scribble()
	u.note("deploy %s, and scribble", name)
}

func (u *user) mustRestore(command string, saved *simulation.World) {
	u.t.Helper()
	u.must(command)
	u.check(u.CheckRestored(saved))
}

// tryResetFault makes a reset go wrong. Unless it has done its job all the same, the next must.
func (u *user) tryResetFault(command string, fault simulation.Fault, saved *simulation.World) {
	u.t.Helper()
	u = u.clone()
	if u.runWith(command, fault).err != nil {
		u.must(command)
	}
	u.check(u.CheckRestored(saved))
}

// faultsToTry has a kill at each change, and of the other faults, every third.
func faultsToTry(calls []simulation.Call) (chosen []simulation.Fault) {
	for i, fault := range faultsOf(calls) {
		if *thorough || fault.Mode == simulation.Kill || i%3 == 0 {
			chosen = append(chosen, fault)
		}
	}
	return chosen
}

var idle = simulation.Workload{Name: "idle", Idle: true}

func TestTheNextResetFinishesOneThatWentWrongAtAnyStep(t *testing.T) {
	for _, command := range []string{
		"reset cluster", "reset cluster --keep-pods", "reset cluster s", "reset cluster s --keep-pods",
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				u := newUser(t, simulation.Kind{}, "cp1 w1")
				saved := u.Clone()
				u.Deploy(idle)
				if strings.HasPrefix(command, "reset cluster s") {
					saved = u.save()
				}
				u.spoil("later")
				u.checkDryRun(command)
				for _, fault := range faultsToTry(u.clone().must(command).Calls) {
					u.tryResetFault(command, fault, saved)
				}
			})
		})
	}
}

func TestAResetLeavesNothingOfWhatWasOnlyBegun(t *testing.T) {
	t.Parallel()
	// The last stands for a pod whose directory the kubelet cannot remove.
	for _, takes := range []time.Duration{0, 3 * time.Second, 24 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			u := newUser(t, simulation.Kind{}, "cp1 w1")
			saved, worker := u.Clone(), u.Machines()[1]
			u.spoil("later")
			u.BeginPod("later", takes)
			u.BeginVolume(worker)
			u.mustRestore("reset cluster", saved)
		})
	}
}

// The harness checks after each command that nothing is left frozen.
func TestASnapshotThatGoesWrongLeavesNothing(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const command = "create snapshot s"
		u := newUser(t, simulation.Kind{}, "cp1 w1", database)
		u.snapshots.Dir = t.TempDir()
		calls := u.must("create snapshot other").Calls
		for _, fault := range faultsOf(calls) {
			next := u.clone()
			if next.runWith(command, fault).err == nil {
				next.spoil("later")
				next.mustRestore("reset cluster s", u.World)
				next.check(u.snapshots.Delete(t.Context(), "s"))
			}
			stored, err := u.snapshots.List()
			next.expect(err == nil && len(stored) == 1, "the store has %d snapshots: %v", len(stored), err)
			next.check(next.CheckSettled())
		}
	})
}

func TestKeepPodsRestartsOnlyThoseWhoseVolumesChanged(t *testing.T) {
	t.Parallel()
	onEachKind(t, "cp1 w1", []simulation.Workload{database, idle}, func(u *user) {
		saved := u.save()
		u.Deploy(simulation.Workload{Name: "later"})
		u.mustRestore("reset cluster s --keep-pods", saved)
		u.expect(u.PodOf("idle") == saved.PodOf("idle"), "the pod whose volume is as it was has restarted")
		u.expect(u.PodOf("db") != saved.PodOf("db"), "the pod whose volume was put back still runs")
		u.mustRestore("reset cluster s", saved)
		u.expect(u.PodOf("idle") != saved.PodOf("idle"), "a pod was kept without --keep-pods")
	})
}

func TestARemovedPodLeavesNothingInAVolumeThatWasUnchanged(t *testing.T) {
	t.Parallel()
	onEachKind(t, "cp1", []simulation.Workload{idle}, func(u *user) {
		saved := u.save()
		u.must("reset cluster")
		u.interrupt("reset cluster s --keep-pods", simulation.Kill, "volume-swap")
		u.mustRestore("reset cluster s --keep-pods", saved)
	})
}

func TestAVolumeComesBackWhereItsPodCanRunAfterNodesHaveChanged(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ file, change, home string }{
		{"cp1 w1", "delete node w1", "cp1"},
		{"cp1 w1", "apply cp1 w2 --prune", "w2"},
		{"cp1", "apply cp1 w1", "w1"},
	} {
		synctest.Test(t, func(t *testing.T) {
			u := newUser(t, simulation.Kind{}, test.file, database)
			saved := u.save()
			u.must(test.change)
			u.spoil("later")
			for _, call := range u.clone().must("reset cluster s").Calls {
				if call.Changes && strings.Contains(call.What, "pvc-") {
					u.tryResetFault("reset cluster s", simulation.Fault{Call: call, Mode: simulation.Kill}, saved)
				}
			}
			u.mustRestore("reset cluster s", saved)
			u.expectVolumeOn("db", test.home)
		})
	}
}

// The cluster is a clone, so that its baseline has a volume.
func TestTheBaselineOutlivesEveryControlPlane(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		original := newUser(t, simulation.Kind{}, "cp1", database)
		saved := original.save()
		u := newUser(t, simulation.Kind{}, "")
		u.file, u.snapshots = "cp1 w1", original.snapshots
		u.Expect(saved)
		u.mustRestore("create cluster s", saved)

		const command = "apply cp2 w1 --prune"
		tried := []simulation.Fault{{}}
		for _, call := range u.clone().must(command).Calls {
			if strings.Contains(call.What, "baseline") {
				tried = append(tried, faultsOf([]simulation.Call{call})...)
			}
		}
		for _, fault := range tried {
			next := u.clone()
			next.runWith(command, fault)
			next.must(command)
			next.spoil("later")
			next.mustRestore("reset cluster", saved)
		}
	})
}

func TestTheBaselineFollowsTheManifestsOfApply(t *testing.T) {
	t.Parallel()
	manifest := func(name string) string {
		path := filepath.Join(t.TempDir(), "secret.yaml")
		if err := os.WriteFile(path, []byte("apiVersion: v1\nkind: Secret\nmetadata: {name: "+name+"}"), 0o600); err != nil {
			t.Fatal(err)
		}
		return " " + path
	}
	synctest.Test(t, func(t *testing.T) {
		u := newUser(t, simulation.Kind{}, "cp1:a"+manifest("first"))
		for _, test := range []struct {
			command string
			want    []string
		}{
			{"status", []string{"first"}},
			{"apply cp1" + manifest("second"), []string{"second"}},
			// This reset is to the state that the last one saved.
			{"create node", []string{"second"}},
			{"apply cp1", nil},
		} {
			u.must(test.command)
			labels := u.Labels("cp1")
			u.Scribble()
			u.must("reset cluster")
			u.expect(slices.Equal(u.Secrets(), test.want), "the Secrets are %q, want %q", u.Secrets(), test.want)
			u.expect(maps.Equal(u.Labels("cp1"), labels), "the labels are %v, want %v", u.Labels("cp1"), labels)
			u.must("status")
		}
	})
}

func TestRandomResets(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { tryResets(t, seed) })
		})
	}
}

func tryResets(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 1))
	u := newUser(t, pick(random, kinds), randomFile(random))
	u.seed = seed
	states := map[string]*simulation.World{"reset cluster": u.Clone()}
	for i := range 1 + random.IntN(2) {
		workload := randomWorkload(random, fmt.Sprint("app", i))
		// A snapshot has no data of a hand-made volume, and the other two can keep a volume where it is.
		workload.HandMade, workload.Budgeted, workload.Daemon = false, false, false
		workload.Idle = random.IntN(2) == 0
		u.Deploy(workload)
		u.note("deploy %s", workload)
	}
	states["reset cluster s"] = u.save()
	for i := range 2 {
		u.run(u.randomCommand(random))
		u.mustFinish("start cluster")
		u.spoil(fmt.Sprint("later", i))
		command := pick(random, []string{"reset cluster", "reset cluster s", "reset cluster s"})
		saved := states[command]
		command += pick(random, []string{"", " --keep-pods"})
		u.runWith(command, pick(random, faultsOf(u.clone().must(command).Calls)))
		u.mustRestore(command, saved)
	}
}
