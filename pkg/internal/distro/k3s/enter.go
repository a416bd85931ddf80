package k3s

import (
	"context"
	"io/fs"
	"net/netip"
	"net/url"
	"path"

	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// registries is registries.yaml. It needs no credentials: the kubelet has them, and sends them with each pull.
type registries struct {
	Mirrors map[string]mirror `json:"mirrors,omitempty"`
	// Configs are by the host that is contacted.
	Configs map[string]hostConfig `json:"configs,omitempty"`
}

type mirror struct {
	Endpoints []string `json:"endpoint"`
}

type hostConfig struct {
	TLS struct {
		CAFile string `json:"ca_file"`
	} `json:"tls"`
}

func registriesOf(wanted []config.Registry) registries {
	all := registries{Mirrors: map[string]mirror{}, Configs: map[string]hostConfig{}}
	for _, registry := range wanted {
		endpoints, hosts := append([]string{}, registry.Mirrors...), []string{registry.Name}
		for _, endpoint := range endpoints {
			if parsed, err := url.Parse(endpoint); err == nil {
				hosts = append(hosts, parsed.Host)
			}
		}
		if registry.PlainHTTP {
			endpoints = append(endpoints, "http://"+registry.Name)
		}
		if len(endpoints) > 0 {
			all.Mirrors[registry.Name] = mirror{endpoints}
		}
		for _, host := range hosts {
			var trust hostConfig
			if trust.TLS.CAFile = path.Join(nodefiles.RegistryDir, registry.Name, "ca.crt"); registry.CAFile != "" {
				all.Configs[host] = trust
			}
		}
	}
	return all
}

// Install tells the embedded containerd of the registries. The node's own knows them already.
func (r *rendering) Install(ctx context.Context, member distro.Member) error {
	registries := localregistry.AllRegistries(r.Config)
	if !r.layout.OwnContainerd || len(registries) == 0 {
		return nil
	}
	text, err := yaml.Marshal(registriesOf(registries))
	if err != nil {
		return err
	}
	return node.WriteFiles(ctx, member, distro.Private(registriesPath, text))
}

// resolverScript prints the first file whose name servers pods can reach. k3s would also pass over a link-local
// one, as Podman and some clouds have, and send pods' queries to 8.8.8.8.
const resolverScript = `for file; do
  if grep -qs '^nameserver' "$file" && ! grep -qE '^nameserver[[:space:]]+(127\.|0\.0\.0\.0|::1?([[:space:]]|$))' "$file"; then
    printf %s "$file"
    break
  fi
done`

// Enter starts a new etcd only where there is nothing to join.
func (r *rendering) Enter(ctx context.Context, member distro.Member, via *distro.Member, start singlebinary.Start) error {
	files, err := proxyFile(ctx, member)
	if err != nil {
		return err
	}
	command, primary := "server", r.facts.ServiceSubnets[0]
	join := patch.Object{"token": joinToken(r.PKI, "server", r.PKI.ServerPassword), "agent-token": r.PKI.AgentPassword.Reveal()}
	switch {
	case via == nil:
		// The others get the keys from this one.
		files = append(files, tarstream.File{Path: r.dataDir + "/server", Mode: fs.ModeDir | 0o700})
		files = append(files, r.PKI.Files...)
		join["cluster-init"], join["token"] = true, r.PKI.ServerPassword.Reveal()
	case member.Desired.Role == config.ControlPlane:
		address := via.Addresses.For(primary)
		if err := singlebinary.CheckReach(ctx, member, address, r.Timeout, r.layout.APIPort); err != nil {
			return err
		}
		join["server"] = "https://" + netip.AddrPortFrom(address, uint16(r.layout.APIPort)).String()
	default:
		command = "agent"
		join = patch.Object{
			"server": "https://" + r.EndpointIn(primary), "token": joinToken(r.PKI, "node", r.PKI.AgentPassword),
			"agent-token": nil,
		}
	}
	if r.configs[member.Name()]["resolv-conf"] == nil {
		file, err := node.Script(ctx, member, resolverScript, "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf")
		if err != nil {
			return err
		}
		if file != "" {
			join["resolv-conf"] = file
		}
	}
	text, err := yaml.Marshal(patch.Merge(r.configs[member.Name()], join, nil))
	if err != nil {
		return err
	}
	if err := node.WriteFiles(ctx, member, append(files, distro.Private(configPath, text))...); err != nil {
		return err
	}
	return start(ctx, command)
}
