package distro

import (
	"context"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// KubeletCertifier is a [Driver] whose kubelets sign their own serving certificates, unless they are given others.
// k0s and k3s are none: they have the cluster's CA sign and renew those.
type KubeletCertifier interface {
	// CertifyKubelet returns once a running kubelet serves a certificate of the cluster's CA.
	// It restarts the kubelet only if that has another.
	CertifyKubelet(ctx context.Context, n node.Node, addresses node.Addresses, keys *PKI) error
}
