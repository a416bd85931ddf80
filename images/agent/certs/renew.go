//go:build linux

package certs

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// triedFile keeps a certificate that cannot be renewed from restarting the node's services at every check.
const triedFile = protocol.ConfigDir + "/renewal-tried"

// Renew renews the node's certificates if one of them is due, or with --force, in any case.
func Renew(args []string) error {
	data, err := os.ReadFile(protocol.RenewalFile)
	if err != nil {
		return err
	}
	var r protocol.Renewal
	if err := json.Unmarshal(data, &r); err != nil {
		return fmt.Errorf("%s: %w", protocol.RenewalFile, err)
	}
	if r.FormatVersion > 1 {
		return fmt.Errorf("%s is of a newer kindlike; run 'renew certs' with that one", protocol.RenewalFile)
	}
	if slices.Equal(args, []string{"--force"}) {
		return renew(r, time.Now())
	}
	return renewIfDue(r, triedFile, time.Now())
}

func renewIfDue(r protocol.Renewal, tried string, now time.Time) error {
	due := slices.IndexFunc(r.Files(), func(file string) bool {
		data, _ := os.ReadFile(file) // Not every node has every file.
		certificate, err := Parse(data)
		return err == nil && IsDue(certificate, now)
	})
	last, _ := time.Parse(time.RFC3339, system.ReadOrEmpty(tried)) // Before the first try, there is none.
	if due < 0 || now.Sub(last).Abs() < day {
		return nil
	}
	log.Printf("%s is near its end; renewing the node's certificates", r.Files()[due])
	if err := system.ReplaceFile(tried, []byte(now.Format(time.RFC3339))); err != nil {
		return err
	}
	return renew(r, now)
}

func renew(r protocol.Renewal, now time.Time) error {
	for _, file := range r.SelfSigned {
		if err := signAgain(file, now); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("renewing %s: %w", file, err)
		}
	}
	_, err := system.Run(r.Command[0], r.Command[1:]...)
	return err
}

// signAgain keeps the key, so that one rename changes all that has to change.
func signAgain(file string, now time.Time) error {
	pair, err := tls.LoadX509KeyPair(file, strings.TrimSuffix(file, ".crt")+".key")
	if err != nil || !IsSelfSigned(pair.Leaf) {
		return err
	}
	template := &x509.Certificate{
		Subject: pair.Leaf.Subject, DNSNames: pair.Leaf.DNSNames, IPAddresses: pair.Leaf.IPAddresses,
		KeyUsage: pair.Leaf.KeyUsage, ExtKeyUsage: pair.Leaf.ExtKeyUsage, BasicConstraintsValid: true,
		NotBefore: now.Add(-time.Hour), NotAfter: now.Add(365 * day),
	}
	// Every kind of key that LoadX509KeyPair accepts can sign.
	key := pair.PrivateKey.(crypto.Signer)
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	return system.ReplaceFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}
