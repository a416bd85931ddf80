package lifecycle_test

import (
	"context"
	"fmt"
	"math/rand/v2"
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

// onSweptKinds is for scenarios that repeat a command many times. Only -thorough tries them on every kind.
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

// sweep runs a command on a clone for each fault, and hands that clone to the check.
func (u *user) sweep(command string, check func(*user, result)) {
	u.t.Helper()
	for _, fault := range sweptFaults(u.clone().run(command).Calls) {
		next := u.clone()
		check(next, next.runWith(command, fault))
	}
}

// sweptFaults has a kill at each change, and a sample of the other faults. Of calls in a row that differ only in their
// node, as those of a commit do, it takes the first.
func sweptFaults(calls []simulation.Call) (chosen []simulation.Fault) {
	if *thorough {
		return faultsOf(calls)
	}
	var last string
	for i, fault := range faultsOf(calls) {
		_, what, _ := strings.Cut(fault.Call.What, ": ")
		if fault.Mode == simulation.Kill && what != last || fault.Mode != simulation.Kill && i%7 == 0 {
			chosen = append(chosen, fault)
		}
		if fault.Mode == simulation.Kill {
			last = what
		}
	}
	return chosen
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
