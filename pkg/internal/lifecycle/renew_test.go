package lifecycle_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/simulation"
)

const (
	renew = "renew certs"
	day   = 24 * time.Hour
)

func (u *user) expectRenewed() {
	u.t.Helper()
	u.check(u.CheckRenewed())
	u.expectHealthy()
}

func TestRunningARenewalAgainFinishesIt(t *testing.T) {
	for name, test := range map[string]struct {
		file string
		left time.Duration
	}{
		"one node": {"cp1", day}, "one node, expired": {"cp1", -day},
		"four nodes": {"cp1 cp2 cp3 w1", day}, "four nodes, expired": {"cp1 cp2 cp3 w1", -day},
	} {
		t.Run(name, func(t *testing.T) {
			onSweptKinds(t, test.file, func(u *user) {
				u.AgeCertificates(test.left)
				u.sweep(renew, everyStep, func(u *user, r result) {
					if r.err != nil {
						u.must(renew)
					}
					u.expectRenewed()
				})
			})
		})
	}
}

func TestStatusTellsOfCertificatesNearOrPastTheirEnd(t *testing.T) {
	t.Parallel()
	const remedy = "renew it with 'kindlike renew certs --name c'"
	onTwoKinds(t, "cp1 w1", oneDatabase, func(u *user) {
		u.expectRenewed()
		u.expect(u.must("status").notes == "", "status warns of new certificates")
		u.AgeCertificates(day)
		u.expectNote(u.must("status"), "Warning: the certificate /leaf.crt of w1 expires on 2000-01-02; "+remedy)
		u.AgeCertificates(-day)
		u.expectError(u.run("status"), "the certificate /leaf.crt of cp1 expired on 1999-12-31; "+remedy)
		u.must(renew)
		u.expectRenewed()
	})
}

func TestAStartRenewsWhatHasExpiredMeanwhile(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"start cluster", "apply cp1 cp2 w1"} {
		onTwoKinds(t, "cp1 cp2 w1", oneDatabase, func(u *user) {
			u.must("stop cluster")
			u.AgeCertificates(-day)
			u.refused(renew, "'kindlike start cluster --name c', which also renews")
			u.must(command)
			u.expectRenewed()
		})
	}
}

func TestARenewalNeedsEveryNode(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 cp2 w1", nil, func(u *user) {
		lost := u.clone()
		lost.LoseMachine("cp2")
		lost.refused(renew, "'kindlike recover cluster --name c'")
		u.must("stop node w1")
		u.refused(renew, "'kindlike start node w1 --name c'")
		u.must("start node w1")
	})
}

func TestAControlPlaneThatIsDownIsRenewedFirst(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1 cp2 cp3", nil, func(u *user) {
		u.interrupt("stop node cp3", simulation.Kill, "containers-stop-system")
		u.must(renew)
	})
}

func TestNodesOfAnEarlierReleaseGetTheirTimer(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"start cluster", "apply cp1 w1"} {
		onTwoKinds(t, "cp1 w1", nil, func(u *user) {
			u.AgeCertificates(300 * day)
			u.expectNote(u.must("status"), "the certificates of cp1, w1 do not renew by themselves")
			u.checkDryRun("apply cp1 w1")
			u.must(command)
			u.expectRenewed()
		})
	}
}

func TestOnlyARenewalFailsOverAKubeconfigThatCannotBeRead(t *testing.T) {
	t.Parallel()
	onTwoKinds(t, "cp1", nil, func(u *user) {
		u.kubeconfig = filepath.Join(t.TempDir(), "config")
		u.check(os.WriteFile(u.kubeconfig, []byte("users: [kind-c"), 0o600))
		u.AgeCertificates(day)
		u.expectError(u.run(renew), "the certificates are renewed, but", u.kubeconfig, "'kindlike export kubeconfig")
		u.expectRenewed()
		u.expectNote(u.must(upgrade), "the kubeconfig's credentials were not refreshed")
	})
}

func TestNothingRestartsWhileTheKeysCannotBeRead(t *testing.T) {
	t.Parallel()
	unreadable := simulation.Fault{Call: simulation.Call{What: "cp1: read the keys"}, Mode: simulation.Fail}
	onTwoKinds(t, "cp1", nil, func(u *user) {
		u.interrupt("apply cp1 +Good", simulation.Kill, "write the settings")
		for _, command := range []string{renew, upgrade, "create node"} {
			r := u.runWith(command, unreadable)
			u.expectError(r, "read the keys")
			u.expectUnchanged(r)
		}
		u.must("start cluster")
	})
}
