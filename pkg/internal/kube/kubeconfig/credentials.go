package kubeconfig

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"slices"

	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kindlike/kindlike/images/agent/certs"
	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
)

// Credentials are a client certificate that a kubeconfig file has for a cluster.
type Credentials struct {
	pki.Credentials
	// Path is the file that has them.
	Path string
	Leaf *x509.Certificate
	// user names their entry.
	user string
}

// CredentialsOf returns those that kubectl would use for a cluster's context. It returns nil if there is no such
// context, or if the user has given it credentials of another kind.
func CredentialsOf(explicit, cluster string) (*Credentials, error) {
	paths, err := candidates(explicit)
	paths = slices.DeleteFunc(paths, func(path string) bool { return !mentions(path, ContextName(cluster)) })
	if err != nil || len(paths) == 0 {
		return nil, err
	}
	config, err := (&clientcmd.ClientConfigLoadingRules{Precedence: paths}).Load()
	if err != nil {
		return nil, err
	}
	return credentialsIn(config, ContextName(cluster)), nil
}

func credentialsIn(config *clientcmdapi.Config, contextName string) *Credentials {
	used := cmp.Or(config.Contexts[contextName], &clientcmdapi.Context{})
	cluster, user := config.Clusters[used.Cluster], config.AuthInfos[used.AuthInfo]
	if cluster == nil || user == nil {
		return nil
	}
	leaf, err := certs.Parse(user.ClientCertificateData)
	if err != nil {
		return nil
	}
	return &Credentials{Path: user.LocationOfOrigin, Leaf: leaf, user: used.AuthInfo, Credentials: pki.Credentials{
		CA: cluster.CertificateAuthorityData, Certificate: user.ClientCertificateData, Key: user.ClientKeyData,
	}}
}

// Refresh gives a cluster's user the certificate of a node's admin kubeconfig, in every file that kubectl would read.
// It replaces only an earlier one of the same cluster and subject that stale accepts, and changes nothing else.
// It returns the files that it has changed.
func Refresh(
	ctx context.Context, explicit, cluster string, admin []byte, stale func(*x509.Certificate) bool,
) (changed []string, err error) {
	entries, err := FromAdmin(admin, cluster, "")
	if err != nil {
		return nil, err
	}
	name := ContextName(cluster)
	renewed, _ := clientcmd.Load(entries) // FromAdmin has just written them.
	fresh := credentialsIn(renewed, name)
	addition, err := parseDocument(entries)
	if err != nil || fresh == nil {
		return nil, err
	}
	paths, err := candidates(explicit)
	for _, path := range paths {
		if old, _ := CredentialsOf(path, cluster); old != nil && old.precedes(fresh) && stale(old.Leaf) {
			changed = append(changed, path)
			err = errors.Join(err, update(ctx, path, func(d *document) { d.setUser(old.user, addition.entry("users", name)) }))
		}
	}
	return changed, err
}

func (c *Credentials) precedes(fresh *Credentials) bool {
	return bytes.Equal(c.CA, fresh.CA) && c.Leaf.Subject.String() == fresh.Leaf.Subject.String() &&
		!c.Leaf.Equal(fresh.Leaf) && !c.Leaf.NotAfter.After(fresh.Leaf.NotAfter)
}

// setUser stores a user's entry under another name than its own.
func (d *document) setUser(name string, entry *yaml.Node) {
	renamed := *entry
	renamed.Content = slices.Clone(entry.Content)
	for pair := range slices.Chunk(renamed.Content, 2) {
		if pair[0].Value == "name" {
			pair[1] = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: name}
		}
	}
	d.setEntry("users", name, &renamed)
}
