// Package nodefiles turns the settings that every provider has, registries and env, into a node's files.
package nodefiles

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

const (
	// RegistryDir is where containerd looks for each registry's settings, unless it is told otherwise.
	RegistryDir = "/etc/containerd/certs.d"
	// EnvPath is for systemd's EnvironmentFile.
	EnvPath = "/etc/kindlike/env"
	// credentialsPath is the kubelet's, which works with any containerd and any kind of registry login.
	credentialsPath = "/var/lib/kubelet/config.json"
)

// Env returns a node's variables as a file, if it has any.
func Env(wanted config.Node) []tarstream.File {
	if len(wanted.Env) == 0 {
		return nil
	}
	file, escape := tarstream.File{Path: EnvPath, Mode: 0o600}, strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	for _, name := range slices.Sorted(maps.Keys(wanted.Env)) {
		file.Data = fmt.Appendf(file.Data, "%s=\"%s\"\n", name, escape.Replace(wanted.Env[name]))
	}
	return []tarstream.File{file}
}

type login struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

// Registries reads the files and variables that the config names, and returns what goes on each node.
func Registries(wanted *config.Cluster, dir string) (files []tarstream.File, problems error) {
	logins := map[string]login{}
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

		field, text := "credentialsEnv", os.Getenv(registry.CredentialsEnv)
		if registry.CredentialsFile != "" {
			data, err := os.ReadFile(registry.CredentialsFile)
			if field, text = "credentialsFile", strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n"); err != nil {
				refuse(field, err)
				continue
			}
		} else if registry.CredentialsEnv == "" {
			continue
		}
		user, password, found := strings.Cut(text, ":")
		if !found {
			refuse(field, fmt.Errorf("%s is unset, or is not user:password; set it to that", registry.CredentialsFile+registry.CredentialsEnv))
		}
		// This is the kubelet's name for Docker Hub.
		logins[strings.Replace("/"+registry.Name, "/docker.io", "/index.docker.io", 1)[1:]] = login{user, password}
	}
	if len(logins) > 0 {
		data, err := json.Marshal(map[string]map[string]login{"auths": logins})
		files, problems = append(files, tarstream.File{Path: credentialsPath, Mode: 0o600, Data: data}), errors.Join(problems, err)
	}
	return files, problems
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
