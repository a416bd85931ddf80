package lifecycle

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/images/agent/certs"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeconfig"
	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// Certificate is one that a node, or the user's kubeconfig, has.
type Certificate struct {
	*x509.Certificate
	// Node is empty for a kubeconfig's.
	Node, Path string
	// IsRenewable is false of a CA, and of a certificate that a user has put in the place of a self-signed one.
	IsRenewable bool
}

func (c Certificate) expired() bool { return time.Now().After(c.NotAfter) }

func (c Certificate) ending() string {
	verb := "expires"
	if c.expired() {
		verb = "expired"
	}
	return verb + " on " + c.NotAfter.UTC().Format(time.DateOnly)
}

// nodeCertificates are those of one node.
type nodeCertificates struct {
	node *observe.Node
	all  []Certificate
	// renews is set if the node has the timer that renews them.
	renews bool
}

func (n nodeCertificates) lacksTimer() bool { return len(n.all) > 0 && !n.renews }

func (n nodeCertificates) needsRenewal() bool {
	return slices.ContainsFunc(n.all, func(c Certificate) bool { return c.IsRenewable && c.expired() })
}

// certificates are those of several nodes.
type certificates []nodeCertificates

func (found certificates) nodesThat(accept func(nodeCertificates) bool) (nodes []*observe.Node) {
	for _, own := range filter(found, accept) {
		nodes = append(nodes, own.node)
	}
	return nodes
}

// checkNotExpired explains the first of the certificates that matter which has expired.
func (c *Cluster) checkNotExpired(found certificates, matters func(Certificate) bool) error {
	for _, own := range found {
		if first := earliest(filter(own.all, matters)); first != nil && first.expired() {
			return errors.New(c.explainEnd(*first))
		}
	}
	return nil
}

func isCA(c Certificate) bool { return c.IsCA }

// certificatesScript prints each file's name and a NUL, and then its certificates and a NUL. Keys stay on the node.
var certificatesScript = node.ShellScript{Name: "certs-read", Source: `for file; do
  [ -f "$file" ] || continue
  printf '%s\0' "$file"
  sed -n -e '/^-----BEGIN CERTIFICATE/,/^-----END CERTIFICATE/p' -e '/client-certificate-data:/p' -- "$file"
  printf '\0'
done`}

func (c *Cluster) readCertificates(ctx context.Context, n *observe.Node) (found nodeCertificates, err error) {
	found.node = n
	files := c.driver.Certificates(n.Role)
	paths := slices.Concat(files.Files(), files.Rotated, files.CAs, []string{protocol.RenewalFile})
	output, err := certificatesScript.Run(ctx, n, paths...)
	if err != nil {
		return found, fmt.Errorf("reading the certificates of %s: %w", n.Name(), node.WithoutCommand(err))
	}
	for pair := range slices.Chunk(strings.Split(output, "\x00"), 2) {
		found.renews = found.renews || pair[0] == protocol.RenewalFile
		if parsed, err := certs.Parse([]byte(pair[len(pair)-1])); err == nil {
			isUsers := slices.Contains(files.SelfSigned, pair[0]) && !certs.IsSelfSigned(parsed)
			found.all = append(found.all, Certificate{parsed, n.Name(), pair[0], !parsed.IsCA && !isUsers})
		}
	}
	return found, nil
}

func (c *Cluster) readAllCertificates(ctx context.Context, nodes []*observe.Node) (certificates, error) {
	found := make(certificates, len(nodes))
	return found, parallel.Each(nodes, func(n *observe.Node) error {
		return c.observer.Within(ctx, func(ctx context.Context) (err error) {
			found[slices.Index(nodes, n)], err = c.readCertificates(ctx, n)
			return err
		})
	})
}

// earliest returns the certificate that ends first, or nil.
func earliest(all []Certificate) *Certificate {
	if len(all) == 0 {
		return nil
	}
	return new(slices.MinFunc(all, func(a, b Certificate) int { return a.NotAfter.Compare(b.NotAfter) }))
}

// explainEnd says when a node's certificate ends, and what to do about it.
func (c *Cluster) explainEnd(certificate Certificate) string {
	remedy := fmt.Sprintf("renew it with 'kindlike renew certs --name %s'", c.Name)
	switch {
	case certificate.IsCA && certificate.expired():
		remedy = "a CA cannot be renewed, so create the cluster again, with --from-snapshot if you have one"
	case certificate.IsCA:
		remedy = "a CA cannot be renewed, so create another cluster from a snapshot of this one"
	case !certificate.IsRenewable:
		remedy = "kindlike did not issue it, so replace it yourself"
	}
	return fmt.Sprintf("the certificate %s of %s %s; %s", certificate.Path, certificate.Node, certificate.ending(), remedy)
}

// warnWithin is well inside the time in which a node renews its certificates, so a warning means that it has not.
const warnWithin = 14 * 24 * time.Hour

// checkCertificates adds the next expiry to a status, and a problem for each node that has an expired certificate.
func (c *Cluster) checkCertificates(ctx context.Context, nodes []*observe.Node, status *Status) {
	found, err := c.readAllCertificates(ctx, filter(nodes, func(n *observe.Node) bool { return n.Running && n.Joined() }))
	status.untimed = observe.Names(found.nodesThat(nodeCertificates.lacksTimer))
	if err != nil {
		status.Problems = append(status.Problems, lines(err)...)
	}
	var firsts []Certificate
	for _, own := range found {
		switch first := earliest(own.all); {
		case first == nil:
			continue
		case first.expired():
			// It is the cause of the other problems.
			status.Problems = slices.Insert(status.Problems, 0, c.explainEnd(*first))
		case time.Until(first.NotAfter) < warnWithin:
			c.Report.Notef("Warning: %s", c.explainEnd(*first))
		}
		firsts = append(firsts, *earliest(own.all))
	}
	status.NextExpiry = earliest(firsts)
}

// checkCredentials tries the certificate that the user's kubeconfig has for the cluster.
func (c *Cluster) checkCredentials(ctx context.Context, path string, status *Status) {
	export := fmt.Sprintf("replace it with 'kindlike export kubeconfig --name %s'", c.Name)
	credentials, err := kubeconfig.CredentialsOf(path, c.Name)
	switch {
	case err != nil:
		c.Report.Notef("Warning: the kubeconfig's credentials were not checked: %v", err)
		return
	case credentials == nil || c.observer.PKI == nil:
		return
	case !bytes.Equal(bytes.TrimSpace(credentials.CA), bytes.TrimSpace(c.observer.PKI.ServerCA)):
		c.Report.Notef("Warning: the entry in %s is for another cluster of this name; %s", credentials.Path, export)
		return
	}
	own := Certificate{Certificate: credentials.Leaf, Path: credentials.Path}
	if status.NextExpiry == nil || own.NotAfter.Before(status.NextExpiry.NotAfter) {
		status.NextExpiry = &own
	}
	if time.Until(own.NotAfter) < warnWithin {
		problem := fmt.Sprintf("the client certificate in %s %s; %s", own.Path, own.ending(), export)
		if own.expired() {
			status.Problems = append(status.Problems, problem)
			return
		}
		c.Report.Notef("Warning: %s", problem)
	}
	if err := c.tryCredentials(ctx, credentials.Credentials); err != nil {
		problem := fmt.Sprintf("the credentials in %s do not work: %v; %s", own.Path, err, export)
		status.Problems = append(status.Problems, problem)
	}
}

// tryCredentials fails only if they are refused. The user may have limited what they allow.
func (c *Cluster) tryCredentials(ctx context.Context, credentials pki.Credentials) error {
	if c.observed.APIProblem != nil {
		return nil
	}
	api, err := kube.NewClient(c.via().Node, fmt.Sprint("localhost:", c.driver.Requirements().APIPort), credentials)
	if err != nil {
		return err
	}
	defer api.Close()
	return c.observer.Within(ctx, func(ctx context.Context) error {
		if _, err := api.Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{}); apierrors.IsUnauthorized(err) {
			return err
		}
		return nil
	})
}

func always(*x509.Certificate) bool { return true }

func isDue(certificate *x509.Certificate) bool { return certs.IsDue(certificate, time.Now()) }

// refreshKubeconfig gives the user's kubeconfig a control plane's present certificate, and returns the changed files.
func (c *Cluster) refreshKubeconfig(
	ctx context.Context, path string, stale func(*x509.Certificate) bool,
) (changed []string, err error) {
	if own, err := kubeconfig.CredentialsOf(path, c.Name); own == nil || !stale(own.Leaf) {
		return nil, err
	}
	err = c.Effect(func() error {
		admin, err := c.via().ReadFile(ctx, distro.AdminKubeconfig)
		if err == nil {
			changed, err = kubeconfig.Refresh(ctx, path, c.Name, admin, stale)
		}
		return err
	})
	return changed, err
}

// tryRefreshingKubeconfig is for a verb that has done its own job, whatever becomes of the kubeconfig.
func (c *Cluster) tryRefreshingKubeconfig(ctx context.Context, path string, stale func(*x509.Certificate) bool) error {
	if _, err := c.refreshKubeconfig(ctx, path, stale); err != nil && ctx.Err() == nil {
		c.Report.Notef("Warning: the kubeconfig's credentials were not refreshed: %v", err)
	}
	return context.Cause(ctx)
}
