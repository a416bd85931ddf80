package nodefiles

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// These files are for systemd's EnvironmentFile.
const (
	// EnvPath has a node's env from the config.
	EnvPath = "/etc/kindlike/env"
	// ProxyPath has a container's proxy variables with their credentials, which its own environment leaves out.
	ProxyPath = "/etc/kindlike/proxy.env"
)

// Variables are environment variables, any of which may be secret.
type Variables map[string]secret.Value

// EnvOf returns a node's env from the config.
func EnvOf(n config.Node) Variables {
	variables := Variables{}
	for name, value := range n.Env {
		variables[name] = secret.New(value)
	}
	return variables
}

// ParseEnviron reads settings of the form "name=value".
func ParseEnviron(settings []string) Variables {
	variables := Variables{}
	for _, setting := range settings {
		if name, value, found := strings.Cut(setting, "="); found {
			variables[name] = secret.New(value)
		}
	}
	return variables
}

// WithCredentials returns the variables that name a proxy with credentials.
func (v Variables) WithCredentials() Variables {
	proxies := Variables{}
	for name, value := range v {
		if _, credentials := secret.SplitURL(value.Reveal()); secret.IsProxyVariable(name) && !credentials.Empty() {
			proxies[name] = value
		}
	}
	return proxies
}

// Env returns a node's variables as a file, if it has any.
func Env(n config.Node) []tarstream.File { return EnvOf(n).File(EnvPath) }

var (
	envEscape  = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	envEscaped = regexp.MustCompile(`\\(.)`)
	envSetting = regexp.MustCompile(`(?ms)^([^=\n]+)="((?:[^"\\]|\\.)*)"$`)
)

// File returns the variables as a file that only root reads, if there are any.
func (v Variables) File(path string) []tarstream.File {
	if len(v) == 0 {
		return nil
	}
	file := tarstream.File{Path: path, Mode: 0o600}
	for _, name := range slices.Sorted(maps.Keys(v)) {
		file.Data = fmt.Appendf(file.Data, "%s=\"%s\"\n", name, envEscape.Replace(v[name].Reveal()))
	}
	return []tarstream.File{file}
}

// ReadVariables reads what [Variables.File] made. A node without the file has no variables.
func ReadVariables(ctx context.Context, n node.Node, path string) (Variables, error) {
	data, err := n.ReadFile(ctx, path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	variables := Variables{}
	for _, setting := range envSetting.FindAllStringSubmatch(string(data), -1) {
		variables[setting[1]] = secret.New(envEscaped.ReplaceAllString(setting[2], "$1"))
	}
	return variables, nil
}
