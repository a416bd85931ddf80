// Package nodefiles turns the settings that every provider has, registries and env, into a node's files.
package nodefiles

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

const (
	// RegistryDir is where containerd looks for each registry's settings, unless it is told otherwise.
	RegistryDir = "/etc/containerd/certs.d"
	// CredentialsPath is the kubelet's, which works with any containerd and any kind of registry login.
	CredentialsPath = "/var/lib/kubelet/config.json"
)

type login struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

// Registries reads the files and variables that the config names, and returns what goes on each node.
func Registries(wanted *config.Cluster, dir string) (files []tarstream.File, problems error) {
	logins := map[string]secret.Value{}
	for i, registry := range localregistry.WithOthers(wanted) {
		refuse := func(field string, err error) {
			problems = errors.Join(problems, fmt.Errorf("%s: %w", wanted.Locate(fmt.Sprintf("registries[%d].%s", i, field)), err))
		}
		own, caPath := path.Join(dir, registry.Name), ""
		if registry.CAFile != "" {
			authorities, err := os.ReadFile(registry.CAFile)
			if err == nil && !x509.NewCertPool().AppendCertsFromPEM(authorities) {
				err = fmt.Errorf("%s has no certificate; give a file in PEM", registry.CAFile)
			}
			if caPath = path.Join(own, "ca.crt"); err != nil {
				refuse("caFile", err)
			}
			files = append(files, tarstream.File{Path: caPath, Mode: 0o644, Data: authorities})
		}
		files = append(files, tarstream.File{Path: path.Join(own, "hosts.toml"), Mode: 0o644, Data: hostsFile(registry, caPath)})

		field, credentials, err := credentialsOf(registry)
		switch {
		case err != nil:
			refuse(field, err)
		case credentials.Empty():
		case registry.Name == "docker.io":
			// This is the kubelet's name for Docker Hub.
			logins["index.docker.io"] = credentials
		default:
			logins[registry.Name] = credentials
		}
	}
	if len(logins) > 0 {
		data, err := credentialsFile(logins)
		files, problems = append(files, tarstream.File{Path: CredentialsPath, Mode: 0o600, Data: data}), errors.Join(problems, err)
	}
	return files, problems
}

// credentialsOf returns a registry's "user:password", if it has one, and the field that names it.
func credentialsOf(registry config.Registry) (field string, credentials secret.Value, err error) {
	switch {
	case registry.CredentialsFile != "":
		data, err := os.ReadFile(registry.CredentialsFile)
		field = "credentialsFile"
		if err != nil {
			return field, credentials, err
		}
		credentials = secret.New(strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n"))
	case registry.CredentialsEnv != "":
		field, credentials = "credentialsEnv", secret.New(os.Getenv(registry.CredentialsEnv))
	default:
		return "", credentials, nil
	}
	if !strings.Contains(credentials.Reveal(), ":") {
		err = fmt.Errorf("%s is unset, or is not user:password; set it to that", registry.CredentialsFile+registry.CredentialsEnv)
	}
	return field, credentials, err
}

func credentialsFile(logins map[string]secret.Value) ([]byte, error) {
	auths := map[string]login{}
	for name, credentials := range logins {
		user, password, _ := strings.Cut(credentials.Reveal(), ":")
		auths[name] = login{user, password}
	}
	return json.Marshal(map[string]map[string]login{"auths": auths})
}

// hostsFile is written by hand, because the order of its tables is the order of the mirrors.
func hostsFile(registry config.Registry, caPath string) []byte {
	quote := func(text string) []byte {
		quoted, _ := json.Marshal(text) // A string always encodes, and JSON's are TOML's too.
		return quoted
	}
	server := map[bool]string{false: "https://", true: "http://"}[registry.PlainHTTP] + registry.Name
	if server == "https://docker.io" {
		server = "https://registry-1.docker.io"
	}
	var trust []byte
	if caPath != "" {
		trust = fmt.Appendf(nil, "ca = %s\n", quote(caPath))
	}
	text := fmt.Appendf(nil, "server = %s\n%s", quote(server), trust)
	for _, mirror := range registry.Mirrors {
		text = fmt.Appendf(text, "\n[host.%s]\ncapabilities = [\"pull\", \"resolve\"]\n%s", quote(mirror), trust)
	}
	return text
}
