package config

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/distribution/reference"
)

var (
	// hostPattern leaves out a leading "-", and all that a ProxyCommand's shell would act on.
	hostPattern     = regexp.MustCompile(`^[\w:][-\w.:%]*$`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	registryPattern = regexp.MustCompile(`^` + reference.DomainRegexp.String() + `$`)
)

func validUser(user string) bool {
	return !strings.HasPrefix(user, "-") && !strings.ContainsAny(user, " '`\"$;&<>|(){}") && !strings.ContainsFunc(user, unicode.IsControl)
}

// validateProvider refuses each field that the provider cannot honour.
func (c *Cluster) validateProvider(p *problems) {
	// Which providers there are is for package cluster to say.
	if !slices.Contains(providers, c.Provider) {
		return
	}
	only := func(provider Provider, field string, set bool) {
		if set && (c.Provider == SSHProvider) != (provider == SSHProvider) {
			p.add(field, "is only for the provider %s, and this cluster's is %s; remove it, or change the provider", provider, c.Provider)
		}
	}
	only(SSHProvider, "ssh", c.SSH != SSH{})
	only(SSHProvider, "controlPlaneEndpoint", c.ControlPlaneEndpoint != "")
	only(SSHProvider, "dataRoot", c.DataRoot != "")
	only(SSHProvider, "networking.encryption", c.Networking.Encryption == WireGuard)
	only(DockerProvider, "networking.apiServerAddress", !slices.Contains([]string{"127.0.0.1", "::1"}, c.Networking.APIServerAddress))
	only(DockerProvider, "networking.apiServerPort", c.Networking.APIServerPort != 0)
	only(DockerProvider, "networking.dnsSearch", c.Networking.DNSSearch != nil)
	only(DockerProvider, "registryPort", c.RegistryPort != 0)
	only(DockerProvider, "loadBalancer", c.LoadBalancer)
	for i, node := range c.Nodes {
		field := fmt.Sprintf("nodes[%d].", i)
		only(SSHProvider, field+"ssh", node.SSH != SSH{})
		only(SSHProvider, field+"address", node.Address != "")
		only(DockerProvider, field+"image", node.Image != "")
		only(DockerProvider, field+"extraMounts", len(node.ExtraMounts) > 0)
		only(DockerProvider, field+"extraPortMappings", len(node.ExtraPortMappings) > 0)
		if c.Provider == SSHProvider && node.SSH.Host == "" {
			p.add(field+"ssh.host", "is missing; name the node's host there, or use --control-plane-host and --worker-host")
		}
	}
}

func (c *Cluster) validateHosts(p *problems) {
	if c.SSH.Host != "" {
		p.add("ssh.host", "is for one node; move it to nodes[].ssh")
	}
	c.SSH.validate(p, "ssh.")
	if c.DataRoot != "" && (!path.IsAbs(c.DataRoot) || path.Clean(c.DataRoot) == "/") {
		p.add("dataRoot", "%q is not a place on the hosts; write an absolute path below /", c.DataRoot)
	}
	if endpoint := c.ControlPlaneEndpoint; endpoint != "" {
		host, port, err := net.SplitHostPort(endpoint)
		if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || !hostPattern.MatchString(host) {
			p.add("controlPlaneEndpoint", "%q is not a host and a port; write it like api.example:6443", endpoint)
		}
	}
	for i, node := range c.Nodes {
		field := fmt.Sprintf("nodes[%d].", i)
		node.SSH.validate(p, field+"ssh.")
		for text := range strings.SplitSeq(node.Address, ",") {
			if address, err := netip.ParseAddr(text); node.Address != "" && (err != nil || !address.IsGlobalUnicast()) {
				p.add(field+"address", "%q is not an address by which other hosts can reach this one; write one, or for dual-stack two with a comma between", text)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(node.Env)) {
			if !variablePattern.MatchString(name) || strings.ContainsRune(node.Env[name], 0) {
				p.add(field+"env."+name, "is not an environment variable; use letters, digits and '_' in its name, and no NUL in its value")
			}
		}
	}
}

func (s SSH) validate(p *problems, field string) {
	if s.Host != "" && !hostPattern.MatchString(s.Host) {
		p.add(field+"host", "%q is not a host's name or address; the user and the port have fields of their own", s.Host)
	} else if strings.Count(s.Host, ":") == 1 {
		p.add(field+"host", "%q has a port in it; move that to the field port", s.Host)
	}
	if s.Port < 0 || s.Port > 65535 {
		p.add(field+"port", "%d is not a port; write one from 1 to 65535", s.Port)
	}
	if !validUser(s.User) {
		p.add(field+"user", "%q is not a user's name; leave out spaces, quotes and a shell's signs", s.User)
	}
	for jump := range strings.SplitSeq(s.ProxyJump, ",") {
		if _, err := ParseSSH(jump); s.ProxyJump != "" && err != nil {
			p.add(field+"proxyJump", "%v", err)
		}
	}
}

func (c *Cluster) validateRegistries(p *problems) {
	if _, err := reference.ParseNamed(c.ImageRepository + "/a/b"); c.ImageRepository != "" && err != nil {
		p.add("imageRepository", "%q is not a registry, with or without a path; write it like registry.example/kubernetes", c.ImageRepository)
	}
	firstNamed := map[string]int{}
	for i, registry := range c.Registries {
		field := fmt.Sprintf("registries[%d].", i)
		if !registryPattern.MatchString(registry.Name) {
			p.add(field+"name", "%q is not a registry's name; write it as images have it, like registry.example:5000", registry.Name)
		} else if first, seen := firstNamed[registry.Name]; seen {
			p.add(field+"name", "%s is registries[%d] already; put its settings in one entry", registry.Name, first)
		} else {
			firstNamed[registry.Name] = i
		}
		if slices.Contains([]string{fmt.Sprint("localhost:", c.RegistryPort), fmt.Sprint("127.0.0.1:", c.RegistryPort)}, registry.Name) {
			p.add(field+"name", "%s is the local registry, which needs no entry; remove it", registry.Name)
		}
		for j, mirror := range registry.Mirrors {
			if parsed, err := url.Parse(mirror); err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.User != nil {
				p.add(fmt.Sprintf("%smirrors[%d]", field, j), "is not a URL without a password; write it like https://mirror.example")
			}
		}
		if registry.CredentialsFile != "" && registry.CredentialsEnv != "" {
			p.add(field+"credentialsEnv", "and credentialsFile are both set; keep one")
		} else if registry.CredentialsEnv != "" && !variablePattern.MatchString(registry.CredentialsEnv) {
			p.add(field+"credentialsEnv", "is not the name of an environment variable; give the name, and not the credentials")
		}
	}
	for i, node := range c.Nodes {
		for j, mount := range node.ExtraMounts {
			target := path.Clean(mount.ContainerPath) + "/"
			covers := func(file string) bool { return strings.HasPrefix(file+"/", target) }
			coversContainerd := covers("/etc/containerd/certs.d") || covers("/etc/containerd/config.toml")
			if at := fmt.Sprintf("nodes[%d].extraMounts[%d].containerPath", i, j); len(c.Registries) > 0 && (coversContainerd || covers("/var/lib/kubelet/config.json")) {
				p.add(at, "covers a file that registries is written to; keep one of the two")
			} else if c.RegistryPort != 0 && coversContainerd {
				p.add(at, "covers a file that tells containerd of the local registry; keep one of the two")
			}
		}
	}
}
