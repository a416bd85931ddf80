package cluster

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
)

// Certificate is one of a cluster's.
type Certificate struct {
	// Node is empty for the one in the user's kubeconfig.
	Node     string    `json:"node,omitempty"`
	Path     string    `json:"path"`
	NotAfter time.Time `json:"notAfter"`
}

func certificateOf(c *lifecycle.Certificate) *Certificate {
	if c == nil {
		return nil
	}
	return &Certificate{Node: c.Node, Path: c.Path, NotAfter: c.NotAfter}
}

// RenewOptions say how to renew certificates. Every field may be empty.
type RenewOptions struct {
	// Kubeconfig is the file whose credentials are refreshed. The default follows kubectl's rules.
	Kubeconfig string
	// Timeout holds for each node, and defaults to [DefaultTimeout].
	Timeout time.Duration
}

// Renewal says what [Manager.RenewCertificates] did.
type Renewal struct {
	// NextExpiry is the certificate that now ends first.
	NextExpiry *Certificate
	// Kubeconfigs are the files that have got new credentials. A file that lacks the cluster does not get it.
	Kubeconfigs []string
}

// RenewCertificates renews every certificate of a cluster but its CAs, whether or not they have expired.
// It restarts what uses them, one node at a time, and returns when the cluster is usable.
func (m *Manager) RenewCertificates(ctx context.Context, name string, options RenewOptions) (r Renewal, err error) {
	if _, err := os.Stat(options.Kubeconfig); options.Kubeconfig != "" && err != nil {
		return r, fmt.Errorf("%w; give --kubeconfig a file that has the cluster, or leave it out", err)
	}
	c := call{command: "renew certs", name: name, timeout: options.Timeout}
	err = m.with(ctx, c, func(cluster *lifecycle.Cluster) error {
		renewed, err := cluster.RenewCertificates(ctx, options.Kubeconfig)
		r = Renewal{NextExpiry: certificateOf(renewed.NextExpiry), Kubeconfigs: renewed.Kubeconfigs}
		return err
	})
	return r, err
}
