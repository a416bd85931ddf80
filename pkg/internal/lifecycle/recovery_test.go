package lifecycle_test

import (
	"strings"
	"testing"
	"time"
)

func TestAChangeWaitsForAnEtcdThatIsSlow(t *testing.T) {
	for _, command := range []string{"create node", "create node control-plane", "delete node w1"} {
		onEachKind(t, "cp1 w1", nil, func(u *user) {
			u.timeout = 15 * time.Minute
			u.StallAPI(3 * time.Minute)
			r := u.must(command)
			u.expect(strings.Contains(r.reasons, "it waits for etcd"), "the reasons shown are %q", r.reasons)
		})
	}
}

func TestAnEtcdThatStaysSlowEndsAChangeAtItsTimeout(t *testing.T) {
	onEachKind(t, "cp1", nil, func(u *user) {
		u.StallAPI(time.Hour)
		u.refused("create node", "it waits for etcd", "timed out after 1m0s")
		u.StallAPI(0)
	})
}

func TestAQuorumLostToStoppedMachinesIsRefusedAtOnce(t *testing.T) {
	onEachKind(t, "cp1 cp2 cp3", nil, func(u *user) {
		u.must("stop node cp2 cp3 --kill")
		began := time.Now()
		u.refused("create node", "too few control planes running")
		u.expect(time.Since(began) < u.timeout/2, "the refusal took %v", time.Since(began))
		u.must("start cluster")
	})
}

func TestARemovalSaysWhetherItTookAControlPlane(t *testing.T) {
	onEachKind(t, "cp1 cp2 w1", nil, func(u *user) {
		u.expect(!u.must("delete node w1").done.RemovedControlPlane, "a worker counts as a control plane")
		u.expect(u.must("delete node cp2").done.RemovedControlPlane, "a control plane does not count")
	})
}

func TestADryRunOfCreateRefusesAClusterThatExists(t *testing.T) {
	onEachKind(t, "cp1", nil, func(u *user) { u.refused("create cluster --dry-run", "already exist") })
}

func TestTheNameOfAStoppedClusterGetsTheAdviceToStartIt(t *testing.T) {
	const forScripts = `node(s) already exist for a cluster with the name "c"`
	onEachKind(t, "cp1", nil, func(u *user) {
		u.refused("create cluster", forScripts, "'kindlike delete cluster --name c'")
		u.must("stop cluster")
		u.refused("create cluster", forScripts, "'kindlike start cluster --name c'")
		u.must("start cluster")
	})
}

func TestAMistypedNodeGetsTheNearestNames(t *testing.T) {
	onEachKind(t, "cp1 worker", nil, func(u *user) {
		u.refused("delete node wroker", `did you mean "worker"?`)
		u.refused("stop node wroker", `did you mean "worker"?`)
	})
}

func TestACreateRendersOnceBeforeItsMachinesExistAndOnceAfter(t *testing.T) {
	onEachKind(t, "", nil, func(u *user) {
		renders := u.must("apply cp1 w1").Renders
		u.expect(renders == 2, "it rendered %d times", renders)
	})
}
