package kubeadm

import (
	"archive/tar"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// servingKubelet is a node whose only command replaces its certificate, unless a patch has pinned that.
type servingKubelet struct {
	node.Absent
	certificate tls.Certificate
	pinned      bool
	restarts    int
	written     []byte
}

func newServingKubelet(t *testing.T) (*servingKubelet, *distro.PKI) {
	keys, err := New(&config.Cluster{}).GeneratePKI()
	if err != nil {
		t.Fatal(err)
	}
	own, err := pki.SelfSigned("worker")
	if err != nil {
		t.Fatal(err)
	}
	certificate, err := tls.X509KeyPair(own.Public, own.Private.RevealBytes())
	if err != nil {
		t.Fatal(err)
	}
	return &servingKubelet{Absent: "worker", certificate: certificate}, keys
}

func (k *servingKubelet) Dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	// A pipe has no buffer, so the two ends could both be writing.
	_ = client.SetWriteDeadline(time.Now().Add(time.Second))
	settings := &tls.Config{Certificates: []tls.Certificate{k.certificate}, SessionTicketsDisabled: true}
	go func() { _ = tls.Server(server, settings).Handshake() }()
	return client, nil
}

func (k *servingKubelet) Run(_ context.Context, command node.Command) (err error) {
	if command.Stdin != nil {
		entries := tar.NewReader(command.Stdin)
		for _, err := entries.Next(); err == nil; _, err = entries.Next() {
			data, _ := io.ReadAll(entries) // A part would not parse.
			k.written = append(k.written, data...)
		}
		return nil
	}
	k.restarts++
	if !k.pinned {
		k.certificate, err = tls.X509KeyPair(k.written, k.written)
	}
	return err
}

var kubeletAddresses = node.Addresses{V4: netip.MustParseAddr("192.0.2.7"), V6: netip.MustParseAddr("2001:db8::7")}

func TestAKubeletIsRestartedOnceAndIsVerifiedNineYearsLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kubelet, keys := newServingKubelet(t)
		for range 2 {
			if err := new(Driver).CertifyKubelet(t.Context(), kubelet, kubeletAddresses, keys); err != nil {
				t.Fatal(err)
			}
			time.Sleep(9 * pki.Year)
		}
		leaf := kubelet.certificate.Leaf
		if got := fmt.Sprint(kubelet.restarts, leaf.IPAddresses, leaf.DNSNames); got != "1 [192.0.2.7 2001:db8::7] []" {
			t.Errorf("got %s", got)
		}
	})
}

func TestAKubeletThatKeepsAnotherCertificateIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kubelet, keys := newServingKubelet(t)
		kubelet.pinned = true
		err := new(Driver).CertifyKubelet(t.Context(), kubelet, kubeletAddresses, keys)
		if !strings.Contains(fmt.Sprint(err), "tlsCertFile") || kubelet.restarts != 1 {
			t.Errorf("after %d restarts: %v", kubelet.restarts, err)
		}
	})
}
