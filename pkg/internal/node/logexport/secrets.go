package logexport

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// yamlFiles, which may be JSON, are where nodes keep registries' passwords and the distributions' settings.
var yamlFiles = []string{
	nodefiles.CredentialsPath, "/kind/kubeadm.conf", "/etc/kindlike/kubeadm.conf",
	"/etc/k0s/k0s.yaml", "/etc/rancher/k3s/config.yaml",
}

// secretsOn returns the secrets that a node was given, which its processes may have printed in any form.
func secretsOn(ctx context.Context, n Node) (found []secret.Value, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	environ, err := n.Environ(ctx)
	if err != nil {
		return nil, err
	}
	found = secretsIn(nodefiles.ParseEnviron(environ).WithCredentials())
	for _, path := range []string{nodefiles.EnvPath, nodefiles.ProxyPath} {
		variables, err := nodefiles.ReadVariables(ctx, n, path)
		if err != nil {
			return nil, err
		}
		found = append(found, secretsIn(variables)...)
	}
	for _, path := range append([]string{containerdconfig.Path}, yamlFiles...) {
		data, err := n.ReadFile(ctx, path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		_, marked := secret.Mark(decode(path, string(data)))
		for _, value := range marked {
			found = append(found, withPassword(value)...)
		}
	}
	return found, nil
}

// decode skips what is damaged, since nothing on the node could read that either.
func decode(path, text string) (documents []any) {
	if path == containerdconfig.Path {
		document, _ := patch.ParseTOML(text)
		return []any{document}
	}
	for part := range strings.SplitSeq(text, "\n---\n") {
		var document any
		if yaml.Unmarshal([]byte(part), &document) == nil {
			documents = append(documents, document)
		}
	}
	return documents
}

// secretsIn takes every value for a secret, except proxies' addresses, without which logs are of little use.
func secretsIn(variables nodefiles.Variables) (found []secret.Value) {
	for name, value := range variables {
		if !secret.IsProxyVariable(name) {
			found = append(found, value)
			continue
		}
		_, credentials := secret.SplitURL(value.Reveal())
		found = append(found, withPassword(credentials)...)
	}
	return found
}

// withPassword adds to "user:password" the password alone, and both as they are once a URL's escapes are undone.
func withPassword(credentials secret.Value) []secret.Value {
	found := []secret.Value{credentials}
	if unescaped, err := url.PathUnescape(credentials.Reveal()); err == nil {
		found = append(found, secret.New(unescaped))
	}
	for _, pair := range found {
		if _, password, isPair := strings.Cut(pair.Reveal(), ":"); isPair {
			found = append(found, secret.New(password))
		}
	}
	return found
}

// withheld is a node whose secrets could not be read, and so could not be taken out of its logs.
// It gives only what its provider knows of it.
type withheld struct {
	Node
	reason error
}

func (w withheld) Run(context.Context, node.Command) error { return w.reason }

func (w withheld) ReadTree(context.Context, string) (io.ReadCloser, error) { return nil, w.reason }
