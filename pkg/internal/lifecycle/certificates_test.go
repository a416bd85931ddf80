package lifecycle

import (
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/session"
)

func TestTheRemedyForACertificatesEndIsOneThatStillWorks(t *testing.T) {
	c := &Cluster{Session: &session.Session{Name: "c"}}
	future, past := time.Now().Add(time.Hour), time.Now().Add(-time.Hour)
	for remedy, certificate := range map[string]Certificate{
		"'kindlike renew certs --name c'":      {Certificate: &x509.Certificate{NotAfter: past}, IsRenewable: true},
		"replace it yourself":                  {Certificate: &x509.Certificate{NotAfter: past}},
		"from a snapshot of this one":          {Certificate: &x509.Certificate{NotAfter: future, IsCA: true}},
		"with --from-snapshot if you have one": {Certificate: &x509.Certificate{NotAfter: past, IsCA: true}},
	} {
		if got := c.explainEnd(certificate); !strings.HasSuffix(got, remedy) {
			t.Errorf("got %q, want %q", got, remedy)
		}
	}
}
