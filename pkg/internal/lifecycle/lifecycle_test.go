package lifecycle_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/simulation"
)

var (
	seeds    = flag.Uint64("seeds", 6, "how many random lifecycles to try")
	thorough = flag.Bool("thorough", false, "give each call every fault and every recovery, not one in turn")
)

var kinds = []simulation.Kind{{}, {Hosts: true}, {SingleBinary: true}, {Hosts: true, SingleBinary: true}}

// faultsOf has each call of a run fail, and each that changes something be cancelled, and killed.
func faultsOf(calls []simulation.Call) (faults []simulation.Fault) {
	for _, call := range calls {
		if call.Changes || call.Repeat == 0 {
			faults = append(faults, simulation.Fault{Call: call, Mode: simulation.Fail})
		}
		if call.Changes {
			faults = append(faults,
				simulation.Fault{Call: call, Mode: simulation.Cancel}, simulation.Fault{Call: call, Mode: simulation.Kill})
		}
	}
	return faults
}

// tryEach makes each call with some words go wrong, and recovers.
func (u *user) tryEach(command, words string) {
	u.t.Helper()
	var turn int
	for _, call := range u.clone().must(command).Calls {
		faults := faultsOf([]simulation.Call{call})
		if len(faults) == 0 || !strings.Contains(call.What, words) {
			continue
		}
		turn++
		if !*thorough {
			u.tryFault(command, faults[turn%len(faults)], turn)
			continue
		}
		for _, fault := range faults {
			for way := range recoveries {
				u.tryFault(command, fault, way)
			}
		}
	}
	u.expect(turn > 0, "%q makes no call with %q", command, words)
}

// recoveries are what a user may do after a command has gone wrong. file is the config from before it.
var recoveries = []func(u *user, command, file string, err error){
	func(u *user, command, _ string, _ error) { u.mustFinish(command) },
	func(u *user, _, file string, _ error) { u.applyAndCheck(file) },
	func(u *user, _, file string, _ error) {
		u.run("stop cluster")
		u.applyAndCheck(file)
	},
	func(u *user, _, _ string, _ error) {
		u.mustFinish("start cluster")
		u.expectSettledOrGone()
	},
	func(u *user, command, _ string, err error) {
		if err == nil {
			err = u.run("status").err
		}
		if err == nil {
			return
		}
		for _, advised := range advice(command, err) {
			u.clone().mustFinish(advised)
		}
	},
}

// applyAndCheck needs no advice, unless data that cannot be saved is at stake.
func (u *user) applyAndCheck(file string) {
	u.t.Helper()
	if u.Hampered() {
		u.mustFinish("apply " + file)
	} else {
		u.must("apply " + file)
	}
	// apply leaves nodes that the config does not list as they are.
	if len(u.Machines()) > len(strings.Fields(file)) || u.Hampered() {
		u.mustFinish("start cluster")
	}
	u.expectSettledOrGone()
}

func (u *user) expectSettledOrGone() {
	u.t.Helper()
	if len(u.Machines()) > 0 {
		u.check(u.CheckSettled())
	}
}

// tryFault makes a command go wrong, and then recovers in one of the ways.
func (u *user) tryFault(command string, fault simulation.Fault, way int) {
	u.t.Helper()
	u = u.clone()
	file := u.file
	r := u.runWith(command, fault)
	if file == "" {
		file = u.file
	}
	if command != "delete cluster" {
		recoveries[way%len(recoveries)](u, command, file, r.err)
	}
	u.must("delete cluster")
	u.check(u.CheckEmpty())
}

func (u *user) checkDryRun(command string) {
	u.t.Helper()
	running := u.clone().run("status").err == nil
	dry, run := u.clone().run(command+" --dry-run"), u.clone().run(command)
	u.expectUnchanged(dry)
	// What a cluster needs once it is up cannot be known while it is down.
	u.expect(run.err != nil || dry.err == nil || u.Hampered(), "%s: only the dry run fails: %v", command, dry.err)
	if running {
		u.expect(fmt.Sprint(dry.err) == fmt.Sprint(run.err) || u.Hampered(),
			"%s: the dry run gives %v, and the run %v", command, dry.err, run.err)
	}
	onlyWaits := !slices.ContainsFunc(run.steps, func(step string) bool { return !strings.HasPrefix(step, "Waiting") })
	if running && run.err == nil && (!onlyWaits || len(dry.steps) > 0) {
		u.expect(slices.Equal(dry.steps, run.steps),
			"%s: the dry run names\n%q, and the run takes\n%q", command, dry.steps, run.steps)
	}
}

var database = simulation.Workload{Name: "db"}

// The commonest commands get a fault at every call.
func TestEveryStepMayFailBeCancelledOrBeKilled(t *testing.T) {
	for _, test := range []struct{ file, command string }{
		{"", "apply cp1 w1"},
		{"cp1", "create node"},
		{"cp1", "create node control-plane"},
		{"cp1 w1", "delete node w1"},
		{"cp1 cp2", "delete node cp2"},
		{"cp1 w1", "apply cp1 w2 --prune"},
		{"cp1 w1", "stop cluster"},
		{"cp1 w1", "stop node cp1"},
		{"cp1 w1", "delete cluster"},
	} {
		t.Run(test.command, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				u := newUser(t, simulation.Kind{}, test.file)
				if test.file != "" {
					u.Deploy(database)
				}
				if strings.HasPrefix(test.command, "apply") {
					u.checkDryRun(test.command)
				}
				u.tryEach(test.command, "")
			})
		})
	}
}

func TestRandomLifecycles(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { tryLifecycle(t, seed) })
		})
	}
}

func tryLifecycle(t *testing.T, seed uint64) {
	const commands, faultsEach = 4, 2
	random := rand.New(rand.NewPCG(seed, 0))
	u := newUser(t, pick(random, kinds), randomFile(random))
	u.seed = seed
	for i := range 1 + random.IntN(3) {
		workload := randomWorkload(random, fmt.Sprint("app", i))
		u.Deploy(workload)
		u.note("deploy %s", workload)
	}
	for range commands {
		u.maybeBreak(random)
		command := u.randomCommand(random)
		if strings.HasPrefix(command, "apply") {
			u.checkDryRun(command)
		}
		faults := faultsOf(u.clone().run(command).Calls)
		for range faultsEach {
			u.tryFault(command, pick(random, faults), random.IntN(len(recoveries)))
		}
		// Half of the time, the next command meets what this one left unfinished.
		u.runWith(command, pick(random, []simulation.Fault{{}, pick(random, faults)}))
		if len(u.Machines()) == 0 {
			return
		}
	}
	u.applyAndCheck(u.file)
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func randomFile(random *rand.Rand) string {
	file := pick(random, []string{"cp1", "cp1", "cp2", "cp1 cp2", "cp1 cp2 cp3"})
	for _, worker := range []string{"w1", "w2", "w3"} {
		file += pick(random, []string{"", "", " " + worker, " " + worker + ":a", " " + worker + ":b"})
	}
	return file
}

func randomWorkload(random *rand.Rand, name string) simulation.Workload {
	return simulation.Workload{
		Name: name, NodeSelector: pick(random, []map[string]string{nil, nil, {"tier": "a"}}), Tolerant: random.IntN(4) == 0,
		Daemon: random.IntN(8) == 0, HandMade: random.IntN(12) == 0, Budgeted: random.IntN(25) == 0,
	}
}

func (u *user) maybeBreak(random *rand.Rand) {
	switch name := pick(random, u.Machines()); random.IntN(20) {
	case 0:
		if len(u.Machines()) > 1 {
			u.note("lose %s", name)
			u.LoseMachine(name)
		}
	case 1:
		u.note("lose the load balancer")
		u.LoseLoadBalancer()
	case 2:
		u.note("stop the kubelet of %s", name)
		u.StopKubelet(name)
	}
}

func (u *user) randomCommand(random *rand.Rand) string {
	name := pick(random, u.Machines())
	return pick(random, []string{
		"apply " + randomFile(random), "apply " + randomFile(random) + " --prune", "apply " + randomFile(random) + " --prune",
		"create node", "create node control-plane", "delete node " + name, "delete node " + name,
		"stop cluster", "stop node " + name, "stop node " + name + " --kill", "start cluster", "start node " + name,
	})
}
