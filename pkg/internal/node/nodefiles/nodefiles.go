// Package nodefiles turns the settings that every provider has, registries, CAs and env, into a node's files.
package nodefiles

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/bom"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

const (
	// RegistryDir is where containerd looks for each registry's settings, unless it is told otherwise.
	RegistryDir = "/etc/containerd/certs.d"
	// CredentialsPath is the kubelet's, which works with any containerd and any kind of registry authentication.
	CredentialsPath = "/var/lib/kubelet/config.json"
	// CNIConfigPath is written by the pod network, once the Node has a pod CIDR.
	CNIConfigPath = "/etc/cni/net.d/10-kindnet.conflist"
)

// auth is one registry's entry in the credentials file.
type auth struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

// Registries reads the files and variables that the config names, and returns what goes on each node.
func Registries(cluster *config.Cluster, dir string) (files []tarstream.File, problems error) {
	trusted, problems := TrustedCAs(cluster)
	files, err := trustFiles(trusted)
	problems = errors.Join(problems, err)
	cache := cacheMirror{cluster, trusted}
	files = append(files, cache.defaults(dir)...)
	auths := map[string]auth{}
	for i, registry := range localregistry.AllRegistries(cluster) {
		refuse := func(field string, err error) {
			place := cluster.Locate(fmt.Sprintf("registries[%d].%s", i, field))
			problems = errors.Join(problems, fmt.Errorf("%s: %w", place, err))
		}
		var caPath string
		var ca []byte
		if registry.CAFile != "" {
			ca, err = readCA(registry.CAFile)
			if err != nil {
				refuse("caFile", err)
			}
			caPath = path.Join(dir, registry.Name, "ca.crt")
			files = append(files, tarstream.File{Path: caPath, Mode: 0o644, Data: ca})
		}
		hosts := hostsFile(registry, caPath, cache.of(registry, ca))
		files = append(files, tarstream.File{Path: path.Join(dir, registry.Name, "hosts.toml"), Mode: 0o644, Data: hosts})

		field, credentials, err := credentialsOf(registry)
		user, password, _ := strings.Cut(credentials.Reveal(), ":")
		switch {
		case err != nil:
			refuse(field, err)
		case credentials.Empty():
		case registry.Name == "docker.io":
			// This is the kubelet's name for Docker Hub.
			auths["index.docker.io"] = auth{user, password}
		default:
			auths[registry.Name] = auth{user, password}
		}
	}
	if len(auths) == 0 {
		return files, problems
	}
	data, err := json.Marshal(map[string]map[string]auth{"auths": auths})
	return append(files, tarstream.File{Path: CredentialsPath, Mode: 0o600, Data: data}), errors.Join(problems, err)
}

// RegistryPaths returns where Registries has put files for a config, whether or not its sources can still be read.
// It leaves out those of [TrustLinks].
func RegistryPaths(cluster *config.Cluster, dir string) (paths []string) {
	files, _ := Registries(cluster, dir)
	for _, file := range files {
		if file.Link == "" {
			paths = append(paths, file.Path)
		}
	}
	hasCredentials := func(r config.Registry) bool { return r.CredentialsFile+r.CredentialsEnv != "" }
	if slices.ContainsFunc(cluster.Registries, hasCredentials) && !slices.Contains(paths, CredentialsPath) {
		paths = append(paths, CredentialsPath)
	}
	return paths
}

// readText returns a file in UTF-8. Windows PowerShell writes UTF-16.
func readText(file string) ([]byte, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return bom.Decode(data)
}

func readCA(file string) ([]byte, error) {
	ca, err := readText(file)
	if err == nil && !x509.NewCertPool().AppendCertsFromPEM(ca) {
		err = fmt.Errorf("%s has no certificate; give a file in PEM", file)
	}
	return ca, err
}

// credentialsOf returns a registry's "user:password", if it has one, and the field that names it.
func credentialsOf(registry config.Registry) (field string, credentials secret.Value, err error) {
	switch {
	case registry.CredentialsFile != "":
		field = "credentialsFile"
		text, err := readText(registry.CredentialsFile)
		if err != nil {
			return field, credentials, err
		}
		credentials = secret.New(strings.TrimRight(string(text), "\r\n"))
	case registry.CredentialsEnv != "":
		field = "credentialsEnv"
		credentials = secret.New(os.Getenv(registry.CredentialsEnv))
	default:
		return "", credentials, nil
	}
	if !strings.Contains(credentials.Reveal(), ":") {
		source := registry.CredentialsFile + registry.CredentialsEnv
		err = fmt.Errorf("%s is unset, or is not user:password; set it to that", source)
	}
	return field, credentials, err
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // A string always encodes, and JSON's are TOML's too.
	return quoted
}

func serverOf(registry config.Registry) string {
	if registry.PlainHTTP {
		return "http://" + registry.Name
	}
	return protocol.RegistryURL(registry.Name)
}

// hostsFile is written by hand, because the order of its tables is the order of the mirrors.
func hostsFile(registry config.Registry, caPath string, firstMirror []byte) []byte {
	var trust []byte
	if caPath != "" {
		trust = fmt.Appendf(nil, "ca = %s\n", quote(caPath))
	}
	text := fmt.Appendf(nil, "server = %s\n%s%s", quote(serverOf(registry)), trust, firstMirror)
	for _, mirror := range registry.Mirrors {
		text = fmt.Appendf(text, "\n[host.%s]\ncapabilities = [\"pull\", \"resolve\"]\n%s", quote(mirror), trust)
	}
	return text
}
