package certs

import (
	"crypto/tls"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// renewalIn moves the test to a node's directory. The renewal's command adds an "x" to the file "runs".
func renewalIn(t *testing.T, servingIssuer string, leafLeft, servingLeft time.Duration) protocol.Renewal {
	g := NewWithT(t)
	t.Chdir(t.TempDir())
	leaf, _ := issue(g, "kubernetes", leafLeft)
	serving, private := issue(g, servingIssuer, servingLeft)
	for name, data := range map[string][]byte{"leaf.crt": leaf, "serving.crt": serving, "serving.key": private} {
		g.Expect(os.WriteFile(name, data, 0o600)).To(Succeed())
	}
	return protocol.Renewal{
		Leaves: []string{"absent.crt", "leaf.crt"}, SelfSigned: []string{"absent.crt", "serving.crt"},
		Command: []string{"sh", "-c", "printf x >>runs"},
	}
}

func TestOnlyACertificateThatIsDueStartsARenewal(t *testing.T) {
	for name, test := range map[string]struct {
		servingIssuer         string
		leafLeft, servingLeft time.Duration
		runs                  string
	}{
		"none is due":              {"node-ca@1", 300 * day, 300 * day, ""},
		"a leaf is due":            {"node-ca@1", 100 * day, 300 * day, "x"},
		"a leaf has expired":       {"node-ca@1", -day, 300 * day, "x"},
		"a self-signed one is due": {"node-ca@1", 300 * day, 100 * day, "x"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			g.Expect(renewIfDue(renewalIn(t, test.servingIssuer, test.leafLeft, test.servingLeft), "tried", now)).To(Succeed())
			g.Expect(system.ReadOrEmpty("runs")).To(Equal(test.runs))
		})
	}
}

func TestARenewalThatDoesNotHelpIsTriedOnceADay(t *testing.T) {
	g, r := NewWithT(t), renewalIn(t, "node-ca@1", day, 300*day)
	for _, check := range []struct {
		after time.Duration
		runs  string
	}{
		{0, "x"}, {time.Hour, "x"}, {23 * time.Hour, "x"}, {day, "xx"},
		// The clock has been set back.
		{-2 * day, "xxx"},
	} {
		g.Expect(renewIfDue(r, "tried", now.Add(check.after))).To(Succeed())
		g.Expect(system.ReadOrEmpty("runs")).To(Equal(check.runs), "after %v", check.after)
	}
}

func TestASelfSignedCertificateKeepsItsKeyAndNames(t *testing.T) {
	g, r := NewWithT(t), renewalIn(t, "node-ca@1", day, -day)
	old, err := tls.LoadX509KeyPair("serving.crt", "serving.key")
	g.Expect(err).NotTo(HaveOccurred())
	// The second renewal must still take it for self-signed.
	for _, at := range []time.Time{now, now.Add(300 * day)} {
		g.Expect(renew(r, at)).To(Succeed())
		g.Expect(tls.LoadX509KeyPair("serving.crt", "serving.key")).To(HaveField("Leaf", And(
			HaveField("NotBefore", BeTemporally("<", at)), HaveField("NotAfter", at.Add(365*day)),
			HaveField("DNSNames", old.Leaf.DNSNames), HaveField("IPAddresses", old.Leaf.IPAddresses),
			HaveField("ExtKeyUsage", old.Leaf.ExtKeyUsage))))
	}
}

func TestTheUsersOwnServingCertificateStays(t *testing.T) {
	g, r := NewWithT(t), renewalIn(t, "the user's CA", day, day)
	before := system.ReadOrEmpty("serving.crt")
	g.Expect(renew(r, now)).To(Succeed())
	g.Expect(system.ReadOrEmpty("serving.crt")).To(Equal(before))
}

func TestAFailedRenewalSaysWhy(t *testing.T) {
	g, r := NewWithT(t), renewalIn(t, "node-ca@1", day, day)
	r.Command = []string{"sh", "-c", "echo the CA has no key | tr a-z A-Z >&2; exit 1"}
	g.Expect(renew(r, now)).To(MatchError(ContainSubstring("THE CA HAS NO KEY")))
	g.Expect(os.WriteFile("serving.key", []byte("damaged"), 0o600)).To(Succeed())
	g.Expect(renew(r, now)).To(MatchError(ContainSubstring("renewing serving.crt")))
}
