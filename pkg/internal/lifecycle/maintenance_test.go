package lifecycle_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/simulation"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
)

// maintain runs the commands that keep a cluster going.
func (u *user) maintain(
	ctx context.Context, c *lifecycle.Cluster, verb string, words []string,
) (done lifecycle.Result, err error) {
	switch verb {
	case "upgrade cluster":
		options := lifecycle.UpgradeOptions{Nodes: words[1:], Kubeconfig: u.kubeconfig, Snapshots: u.snapshotStore()}
		options.Version, err = kubeversion.Parse(words[0])
		u.check(err)
		done.Upgraded, err = c.Upgrade(ctx, options)
	case "renew certs":
		_, err = c.RenewCertificates(ctx, u.kubeconfig)
	case "recover cluster":
		_, err = c.Recover(ctx, lifecycle.RecoverOptions{Snapshot: u.open(words), Confirm: u.confirm})
	default:
		u.check(fmt.Errorf("there is no command %q", verb))
	}
	return done, err
}

// snapshotStore is nil, as with --no-snapshot, until the user has a store.
func (u *user) snapshotStore() *snapshot.Store {
	if u.snapshots.Dir == "" {
		return nil
	}
	return &u.snapshots
}

// onTwoKinds is onEachKind, but without -thorough, has only the two kinds that have nothing in common.
func onTwoKinds(t *testing.T, file string, workloads []simulation.Workload, scenario func(*user)) {
	t.Helper()
	chosen := []simulation.Kind{{}, {Hosts: true, SingleBinary: true}}
	if *thorough {
		chosen = kinds
	}
	onKinds(t, chosen, file, workloads, scenario)
}

// onSweptKinds is for scenarios that repeat a command many times. Without -thorough, it has only one kind.
func onSweptKinds(t *testing.T, file string, scenario func(*user)) {
	t.Helper()
	t.Parallel()
	for i, kind := range kinds {
		if i == 0 || *thorough {
			t.Run(fmt.Sprintf("%+v", kind), func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) { scenario(newUser(t, kind, file, database)) })
			})
		}
	}
}

// density is the share of a sweep's faults that are tried without -thorough: one in so many.
type density int

const (
	// everyStep is for each verb's main cases, and sample for their variations.
	everyStep density = 1
	sample    density = 5
)

// sweep runs a command on a clone for each fault, and hands that clone to the check.
func (u *user) sweep(command string, oneIn density, check func(*user, result)) {
	u.t.Helper()
	for _, fault := range sweptFaults(u.clone().run(command).Calls, oneIn) {
		next := u.clone()
		check(next, next.runWith(command, fault))
	}
}

// sweptFaults has a kill at each change, and a few of the other faults. Of changes in a row that differ only in their
// node, as those of a commit do, it takes the first.
func sweptFaults(calls []simulation.Call, oneIn density) (chosen []simulation.Fault) {
	if *thorough {
		return faultsOf(calls)
	}
	var last string
	for i, fault := range faultsOf(calls) {
		what := fault.Call.What[strings.Index(fault.Call.What, ": ")+1:]
		if fault.Mode == simulation.Kill && what != last {
			chosen, last = append(chosen, fault), what
		} else if fault.Mode != simulation.Kill && i%29 == 0 {
			chosen = append(chosen, fault)
		}
	}
	var thinned []simulation.Fault
	for some := range slices.Chunk(chosen, int(oneIn)) {
		thinned = append(thinned, some[len(some)-1])
	}
	return thinned
}

func (u *user) expectHealthy() {
	u.t.Helper()
	u.check(u.CheckSettled())
	u.must("status")
}

func (u *user) expectError(r result, words ...string) {
	u.t.Helper()
	for _, word := range words {
		u.expect(strings.Contains(fmt.Sprint(r.err), word), "want an error with %q, got %v", word, r.err)
	}
}

func TestRandomMaintenance(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { tryMaintenance(t, seed) })
		})
	}
}

// tryMaintenance has each command meet what the ones before it have left unfinished.
func tryMaintenance(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 2))
	file := randomFile(random)
	u := newUser(t, pick(random, kinds), file, database)
	u.seed = seed
	for range 5 {
		command := pick(random, []string{
			upgrade, upgrade + " --nodes " + pick(random, u.Machines()), "apply " + file + " 1.35", renew, recoverCluster,
			"apply " + file + " +Good", "apply " + file + badGate, "reset cluster",
			u.randomCommand(random), u.randomCommand(random),
		})
		faults := faultsOf(u.clone().run(command).Calls)
		u.runWith(command, pick(random, []simulation.Fault{{}, pick(random, faults), pick(random, faults)}))
	}
	u.must("apply " + file + " +Good 1.35 --prune")
	u.must("reset cluster")
	u.expectUpgraded(35)
	u.expectGates("Good")
}
