package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/config"
)

// environmentFlags connect a cluster to the host, for people who want no config file. They add to one that there is.
type environmentFlags struct {
	registry       portFlag
	loadBalancer   bool
	ports, volumes []string
	addons         []config.Addon
	pulls          pullFlags
}

func (f *environmentFlags) addTo(c *cobra.Command) {
	c.Flags().Var(&f.registry, "registry", "connect the cluster to the shared local registry at localhost:PORT")
	c.Flags().Lookup("registry").NoOptDefVal = strconv.Itoa(config.DefaultRegistryPort)
	c.Flags().BoolVar(&f.loadBalancer, "load-balancer", false, "give Services of type LoadBalancer an address")
	c.Flags().StringArrayVar(&f.ports, "port", nil,
		"publish a port of the first control plane, on loopback by default: `[ADDRESS:]HOST:NODE[/udp]`; repeatable")
	c.Flags().StringArrayVar(&f.volumes, "volume", nil, "mount a local path in every node: `HOST:NODE[:ro]`; repeatable")
	addAddonFlag(c, &f.addons, "install")
	f.pulls.addTo(c)
	others := c.Args
	c.Args = func(c *cobra.Command, args []string) error {
		if len(args) > 0 && c.Flags().Changed("registry") && new(portFlag).Set(args[0]) == nil {
			return fmt.Errorf("the registry's port needs an equals sign; write --registry=%s", args[0])
		}
		return others(c, args)
	}
}

// applyTo comes after all that decides which nodes there are.
func (f *environmentFlags) applyTo(desired *config.Cluster) error {
	f.pulls.applyTo(desired)
	desired.RegistryPort = cmp.Or(int32(f.registry), desired.RegistryPort)
	desired.LoadBalancer = desired.LoadBalancer || f.loadBalancer
	desired.Addons = withAddons(desired.Addons, f.addons...)
	if len(f.ports)+len(f.volumes) == 0 {
		return nil
	}
	if len(desired.Nodes) == 0 {
		desired.Nodes = []config.Node{{}}
	}
	isControlPlane := func(n config.Node) bool { return n.Role == config.ControlPlane }
	// Without a control plane, the config is refused later.
	first := &desired.Nodes[max(0, slices.IndexFunc(desired.WithDefaults().Nodes, isControlPlane))]
	for _, text := range f.ports {
		mapping, err := parseMapping(text)
		if err != nil {
			return fmt.Errorf("--port %s: %w", text, err)
		}
		first.ExtraPortMappings = append(first.ExtraPortMappings, mapping)
	}
	for _, text := range f.volumes {
		parts := volumeSyntax.FindStringSubmatch(text)
		if parts == nil {
			return fmt.Errorf("--volume %s: write HOST:NODE[:ro], where NODE is an absolute path, as in ./data:/data", text)
		}
		mount := config.Mount{HostPath: parts[1], ContainerPath: parts[2], ReadOnly: parts[3] == "ro"}
		for i := range desired.Nodes {
			desired.Nodes[i].ExtraMounts = append(desired.Nodes[i].ExtraMounts, mount)
		}
	}
	return nil
}

var (
	volumeSyntax  = regexp.MustCompile(`^(.+):(/[^:]*)(?::(ro|rw))?$`)
	mappingSyntax = regexp.MustCompile(`^(?:\[?(.+?)\]?:)?(\d+):(\d+(?:/.*)?)$`)
)

func parseMapping(text string) (mapping config.PortMapping, err error) {
	parts := mappingSyntax.FindStringSubmatch(text)
	if parts == nil {
		return mapping, errors.New("write HOST:NODE, as in 8080:80, 5353:30053/udp or 0.0.0.0:8080:80")
	}
	mapping.ListenAddress = cmp.Or(parts[1], "127.0.0.1")
	if _, err := netip.ParseAddr(mapping.ListenAddress); err != nil {
		return mapping, fmt.Errorf("%q is not an IP address; write one like 0.0.0.0, or leave it out", parts[1])
	}
	mapping.HostPort, _, err = parsePort(parts[2])
	if err == nil {
		mapping.ContainerPort, mapping.Protocol, err = parsePort(parts[3])
	}
	return mapping, err
}

// parsePort reads PORT[/tcp|/udp]. 0 is allowed.
func parsePort(text string) (int32, config.Protocol, error) {
	digits, name, named := strings.Cut(text, "/")
	protocol := config.TCP
	if named {
		protocol = config.Protocol(strings.ToUpper(name))
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || (protocol != config.TCP && protocol != config.UDP) {
		return 0, "", fmt.Errorf("%q is not a port; write a number up to 65535, with /udp after it for UDP", text)
	}
	return int32(port), protocol, nil
}

// portFlag is a TCP port, or 0 while it is unset.
type portFlag int32

func (*portFlag) Type() string { return "PORT" }

func (f *portFlag) String() string { return strconv.Itoa(int(*f)) }

func (f *portFlag) Set(text string) error {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return errors.New("give a port from 1 to 65535")
	}
	*f = portFlag(port)
	return nil
}
