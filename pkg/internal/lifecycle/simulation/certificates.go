package simulation

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
)

const (
	// Each machine has one certificate.
	leafPath = "/leaf.crt"
	year     = 365 * 24 * time.Hour
)

var signer = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

type certificate struct {
	end time.Time
	pem string
}

func (w *World) issue(m *machine, end time.Time) {
	template := &x509.Certificate{SerialNumber: big.NewInt(int64(w.next())), NotBefore: end.Add(-year), NotAfter: end}
	der, err := x509.CreateCertificate(nil, template, template, signer.Public(), signer)
	if err != nil {
		w.violate("%s got no certificate: %v", m.name, err)
	}
	m.leaf = certificate{end, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))}
}

func (m *machine) expired() bool { return time.Now().After(m.leaf.end) }

func (driver) Certificates(config.Role) distro.Certificates {
	return distro.Certificates{Renewal: protocol.Renewal{Leaves: []string{leafPath}}}
}

func readCertificates(_ *World, m *machine, _ []string) string {
	output := leafPath + "\x00" + m.leaf.pem + "\x00"
	if m.renews {
		output += protocol.RenewalFile + "\x00\x00"
	}
	return output
}

func installRenewal(_ *World, m *machine, _ []string) string {
	m.renews = true
	return ""
}

func renewCertificates(w *World, m *machine, _ []string) string {
	isExpired := func(name string) bool { return w.machines[name].expired() }
	if !slices.ContainsFunc(w.Machines(), isExpired) {
		w.interrupt(m)
	}
	w.issue(m, time.Now().Add(year))
	return ""
}

// AgeCertificates leaves every certificate this long to live, and takes away the timers that would renew them.
func (w *World) AgeCertificates(left time.Duration) {
	for _, name := range w.Machines() {
		w.issue(w.machines[name], time.Now().Add(left))
		w.machines[name].renews = false
	}
	w.reconcile()
}

// CheckRenewed says which machine has an old certificate, or will not renew it.
func (w *World) CheckRenewed() error {
	for _, m := range w.machines {
		if time.Until(m.leaf.end) < year/2 || !m.renews {
			return fmt.Errorf("the certificate of %s ends at %v, and has a timer: %t", m.name, m.leaf.end, m.renews)
		}
	}
	return nil
}
