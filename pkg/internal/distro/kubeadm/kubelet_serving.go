package kubeadm

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// This file gives kubelets serving certificates that metrics-server can verify. They are signed here, for the
// addresses in the record, and last as long as the CA. With serverTLSBootstrap, an approver would have to run for
// ever, believe the addresses that each kubelet reports, and be up before 'kubectl logs' works.

const (
	// kubeletServing is where a kubelet looks, with ".crt" and ".key", before it signs a certificate itself.
	kubeletServing = "/var/lib/kubelet/pki/kubelet"
	kubeletPort    = 10250
)

var _ distro.KubeletCertifier = (*Driver)(nil)

func (in *installer) certifiesKubelets() bool { return in.Config.HasAddon(config.Metrics) }

// kubeletServingFiles has no DNS name in the certificate, since a node may be named like any other server.
func kubeletServingFiles(name string, addresses node.Addresses, keys *distro.PKI) ([]tarstream.File, error) {
	var hosts []string
	for _, address := range []netip.Addr{addresses.V4, addresses.V6} {
		if address.IsValid() {
			hosts = append(hosts, address.String())
		}
	}
	// kubeadm has one CA for servers and clients.
	pair, err := keys.ClientCA.IssueServer("system:node:"+name, hosts...)
	return []tarstream.File{
		{Path: kubeletServing + ".crt", Mode: 0o644, Data: pair.Public},
		distro.Private(kubeletServing+".key", pair.Private.RevealBytes()),
	}, err
}

// replaceServingScript removes the old certificate first. A kubelet refuses to start with one that does not match
// its key, and with none, it signs its own.
var replaceServingScript = node.ShellScript{Name: "kubelet-serving", Source: `
rm -f "$1.crt"
mv -f "$1.key.new" "$1.key"
mv -f "$1.crt.new" "$1.crt"
systemctl restart kubelet`}

// CertifyKubelet goes by what the kubelet serves, so it also finishes a call that was cut off before the restart.
func (*Driver) CertifyKubelet(ctx context.Context, n node.Node, addresses node.Addresses, keys *distro.PKI) error {
	check := func() error { return checkKubeletServing(ctx, n, addresses.Primary(), keys.ServerCA) }
	if err := kube.Retry(ctx, check); !errors.Is(err, errUnverified) {
		return err
	}
	files, err := kubeletServingFiles(n.Name(), addresses, keys)
	if err != nil {
		return err
	}
	for i := range files {
		files[i].Path += ".new"
	}
	if err := node.WriteFiles(ctx, n, files...); err != nil {
		return err
	}
	if _, err := replaceServingScript.Run(ctx, n, kubeletServing); err != nil {
		return err
	}
	err = kube.Retry(ctx, check)
	if errors.Is(err, errUnverified) {
		return fmt.Errorf("%w; have the cluster's CA sign the tlsCertFile that a patch gives it, or remove that patch", err)
	}
	return err
}

var errUnverified = errors.New("the kubelet's serving certificate cannot be verified")

func checkKubeletServing(ctx context.Context, n node.Node, address netip.Addr, ca []byte) error {
	conn, err := n.Dial(ctx, "tcp", netip.AddrPortFrom(address, kubeletPort).String())
	if err != nil {
		return fmt.Errorf("the kubelet does not answer: %w", err)
	}
	defer conn.Close()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	err = tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: address.String()}).HandshakeContext(ctx)
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return retry.Permanent(fmt.Errorf("%w: %w", errUnverified, refused.Err))
	} else if err != nil {
		return fmt.Errorf("the kubelet serves no certificate (%w); if a patch sets serverTLSBootstrap, "+
			"approve its request with 'kubectl certificate approve'", err)
	}
	return nil
}
