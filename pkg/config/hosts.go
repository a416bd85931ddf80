package config

import (
	"fmt"
	"strconv"
	"strings"
)

// Provider says where nodes come from.
type Provider string

// The providers.
const (
	// DockerProvider makes each node as a container.
	DockerProvider Provider = "docker"
	// PodmanProvider does the same with Podman, through its Docker-compatible socket.
	PodmanProvider Provider = "podman"
	// SSHProvider installs nodes on hosts that exist.
	SSHProvider Provider = "ssh"
)

// providers are those whose fields this package checks. The first is the default.
var providers = []Provider{DockerProvider, PodmanProvider, SSHProvider}

// SSH says how to reach a host. What is unset comes from the cluster's ssh field, and then from ~/.ssh/config.
type SSH struct {
	// Host is a name, an address, or an alias from ~/.ssh/config.
	Host string `json:"host,omitempty"`
	Port int32  `json:"port,omitempty"`
	// User is root, or may use sudo.
	User string `json:"user,omitempty"`
	// IdentityFile may start with "~/", or be relative to the working directory.
	IdentityFile string `json:"identityFile,omitempty"`
	// ProxyJump lists jump hosts as ssh's -J does, or is "none".
	ProxyJump string `json:"proxyJump,omitempty"`
}

// ParseSSH reads "[user@]host[:port]". An IPv6 address with a port goes in brackets.
func ParseSSH(destination string) (s SSH, err error) {
	s.Host = strings.TrimPrefix(destination, "ssh://")
	if at := strings.LastIndex(s.Host, "@"); at >= 0 {
		s.User, s.Host = s.Host[:at], s.Host[at+1:]
	}
	colon := strings.LastIndex(s.Host, ":")
	if colon >= 0 && (strings.Count(s.Host, ":") == 1 || strings.HasSuffix(s.Host[:colon], "]")) {
		port, err := strconv.ParseUint(s.Host[colon+1:], 10, 16)
		if err != nil || port == 0 {
			return s, fmt.Errorf("%q has no valid port; write [user@]host[:port]", destination)
		}
		s.Host, s.Port = s.Host[:colon], int32(port)
	}
	s.Host = strings.Trim(s.Host, "[]")
	if !hostPattern.MatchString(s.Host) || !validUser(s.User) {
		return s, fmt.Errorf("%q is not a host; write [user@]host[:port]", destination)
	}
	return s, nil
}

// AddHost adds a node on the host at "[user@]host[:port]", which implies the provider ssh.
func (c *Cluster) AddHost(role Role, destination string) error {
	host, err := ParseSSH(destination)
	if err != nil {
		return err
	}
	c.Provider = SSHProvider
	c.Nodes = append(c.Nodes, Node{Role: role, SSH: host})
	return nil
}

// Registry says how nodes pull the images of one registry.
type Registry struct {
	// Name is the first part of image names, such as docker.io or registry.example:5000.
	Name string `json:"name" jsonschema:"required"`
	// Mirrors are URLs that are tried first, in order.
	Mirrors []string `json:"mirrors,omitempty"`
	// PlainHTTP reaches the registry itself without TLS.
	PlainHTTP bool `json:"plainHTTP,omitempty"`
	// CAFile has the CA certificates, in PEM, that the registry and its mirrors are verified with.
	CAFile string `json:"caFile,omitempty"`
	// CredentialsFile, or the environment variable CredentialsEnv, holds "user:password" for the registry and mirrors.
	CredentialsFile string `json:"credentialsFile,omitempty"`
	CredentialsEnv  string `json:"credentialsEnv,omitempty"`
}
