package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

// MaxNodes is the size of the largest cluster: the default pod subnet has room for few more.
const MaxNodes = 250

// maxNodeName is the longest host name, and the longest label value in Kubernetes.
const maxNodeName = 63

var namePattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)

// Validate reports every problem of c, with file and line if c was read from a file.
// Unset fields count as their defaults.
func (c *Cluster) Validate() error {
	c = c.WithDefaults()
	p := &problems{origin: c.origin}
	c.validateFormat(p)
	c.validateName(p)
	c.validateProvider(p)
	c.validateDistro(p)
	c.validateVersion(p)
	c.validateContent(p)
	return p.err()
}

func (c *Cluster) validateFormat(p *problems) {
	if c.Kind != Kind {
		p.add("kind", "is %q; write %q", c.Kind, Kind)
	}
	if c.APIVersion != APIVersion && c.APIVersion != KindAPIVersion {
		p.add("apiVersion", "%q is not a format that this kindlike reads; write %q or %q",
			c.APIVersion, APIVersion, KindAPIVersion)
	}
}

func (c *Cluster) validateVersion(p *problems) {
	if _, err := kubeversion.Parse(c.KubernetesVersion); err != nil && c.KubernetesVersion != "" {
		p.add("kubernetesVersion", "%v", err)
	}
}

func (c *Cluster) validateName(p *problems) {
	// A name from a flag or the environment is not the file's fault.
	line := 0
	if at := c.origin.fields["name"]; at.text == c.Name {
		line = at.line
	}
	if !namePattern.MatchString(c.Name) {
		p.addAt(line, "name", "%q is not a valid cluster name; use lower-case letters, digits, '-' and '.', "+
			"with a letter or digit at each end and on both sides of each '.'", c.Name)
		return
	}
	var longest string
	for i, name := range c.NodeNames() {
		if c.Nodes[i].Name == "" && len(name) > len(longest) {
			longest = name
		}
	}
	if excess := len(longest) - maxNodeName; excess > 0 {
		p.addAt(line, "name", "is too long: the node name %q would pass %d characters; use a name of at most %d",
			longest, maxNodeName, len(c.Name)-excess)
	}
}

// validateContent checks the fields that the command line does not override.
func (c *Cluster) validateContent(p *problems) {
	if len(c.Nodes) > MaxNodes {
		p.add("nodes", "has %d nodes; the limit is %d", len(c.Nodes), MaxNodes)
		return
	}
	if !slices.ContainsFunc(c.Nodes, func(n Node) bool { return n.Role == ControlPlane }) {
		p.add("nodes", "has no control plane; add a node with 'role: %s'", ControlPlane)
	}
	for i, node := range c.Nodes {
		node.validate(p, nodeField(i))
		first := slices.IndexFunc(c.Nodes, func(n Node) bool { return n.Name == node.Name })
		if node.Name != "" && first < i {
			p.add(nodeField(i)+"name", "%q is the name of nodes[%d] already; choose another", node.Name, first)
		}
	}
	c.Networking.validate(p)
	c.validatePorts(p)
	c.validateHosts(p)
	c.validateRegistries(p)
	c.validatePulls(p)
	c.validateEnvironment(p)
	c.validateAddons(p)
	// These are joined into one flag, where a separator would start another entry.
	for _, name := range slices.Sorted(maps.Keys(c.FeatureGates)) {
		if name == "" || strings.ContainsAny(name, ",= ") {
			p.add("featureGates."+name, "is not the name of a feature gate; write one gate to a line, as 'Name: true'")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(c.RuntimeConfig)) {
		if key == "" || strings.ContainsAny(key+c.RuntimeConfig[key], ",= ") {
			p.add("runtimeConfig."+key, "is not an API to switch; write one to a line, as 'group/version: true'")
		}
	}
	checkPatchKinds(p, "", c.KubeadmConfigPatchesJSON6902)
	c.validatePatches(p)
	c.validateMountTargets(p)
}

func checkChoice[T ~string](p *problems, field string, value T, choices []T) bool {
	valid := slices.Contains(choices, value)
	if !valid {
		p.add(field, "%q is not one of %q", value, choices)
	}
	return valid
}
