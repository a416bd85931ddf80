package config

import (
	"fmt"
	"net"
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
	return !strings.HasPrefix(user, "-") && !strings.ContainsAny(user, " '`\"$;&<>|(){}") &&
		!strings.ContainsFunc(user, unicode.IsControl)
}

// validateProvider refuses each field that the provider cannot honour.
func (c *Cluster) validateProvider(p *problems) {
	// Which providers there are is for package cluster to say.
	if !slices.Contains(providers, c.Provider) {
		return
	}
	only := func(provider Provider, field string, set bool) {
		if set && (c.Provider == SSHProvider) != (provider == SSHProvider) {
			p.add(field, "is only for the provider %s, and this cluster's is %s; remove it, or change the provider",
				provider, c.Provider)
		}
	}
	only(SSHProvider, "ssh", c.SSH != SSH{})
	only(SSHProvider, "controlPlaneEndpoint", c.ControlPlaneEndpoint != "")
	only(SSHProvider, "dataRoot", c.DataRoot != "")
	only(SSHProvider, "networking.encryption", c.Networking.Encryption == WireGuard)
	onLoopback := slices.Contains([]string{"127.0.0.1", "::1"}, c.Networking.APIServerAddress)
	only(DockerProvider, "networking.apiServerAddress", !onLoopback)
	only(DockerProvider, "networking.apiServerPort", c.Networking.APIServerPort != 0)
	only(DockerProvider, "networking.dnsSearch", c.Networking.DNSSearch != nil)
	only(DockerProvider, "imageCache", c.ImageCache)
	only(DockerProvider, "registryPort", c.RegistryPort != 0)
	only(DockerProvider, "loadBalancer", c.LoadBalancer)
	for i, node := range c.Nodes {
		field := nodeField(i)
		only(SSHProvider, field+"ssh", node.SSH != SSH{})
		only(SSHProvider, field+"address", node.Address != "")
		only(DockerProvider, field+"image", node.Image != "")
		only(DockerProvider, field+"resources", node.Resources != Resources{})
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
		p.add(field+"user", "%q is not a user's name; leave out spaces, quotes and shell metacharacters", s.User)
	}
	for jump := range strings.SplitSeq(s.ProxyJump, ",") {
		if _, err := ParseSSH(jump); s.ProxyJump != "" && err != nil {
			p.add(field+"proxyJump", "%v", err)
		}
	}
}

func (c *Cluster) validateRegistries(p *problems) {
	if _, err := reference.ParseNamed(c.ImageRepository + "/a/b"); c.ImageRepository != "" && err != nil {
		p.add("imageRepository", "%q is not a registry; write it like registry.example/kubernetes", c.ImageRepository)
	}
	local := []string{fmt.Sprint("localhost:", c.RegistryPort), fmt.Sprint("127.0.0.1:", c.RegistryPort)}
	firstNamed := map[string]int{}
	for i, registry := range c.Registries {
		field := fmt.Sprintf("registries[%d].", i)
		if !registryPattern.MatchString(registry.Name) {
			p.add(field+"name", "%q is not a registry's name; write it like registry.example:5000", registry.Name)
		} else if first, seen := firstNamed[registry.Name]; seen {
			p.add(field+"name", "%s is registries[%d] already; put its settings in one entry", registry.Name, first)
		} else {
			firstNamed[registry.Name] = i
		}
		if slices.Contains(local, registry.Name) {
			p.add(field+"name", "%s is the local registry, which needs no entry; remove it", registry.Name)
		}
		registry.validateAccess(p, field)
	}
}

func (r Registry) validateAccess(p *problems, field string) {
	for i, mirror := range r.Mirrors {
		if parsed := parseHTTP(mirror); parsed == nil || parsed.User != nil {
			at := fmt.Sprintf("%smirrors[%d]", field, i)
			p.add(at, "is not a URL without a password; write it like https://mirror.example")
		}
	}
	if r.CredentialsFile != "" && r.CredentialsEnv != "" {
		p.add(field+"credentialsEnv", "and credentialsFile are both set; keep one")
	} else if r.CredentialsEnv != "" && !variablePattern.MatchString(r.CredentialsEnv) {
		p.add(field+"credentialsEnv", "is not the name of an environment variable; give the name, and not the credentials")
	}
}
