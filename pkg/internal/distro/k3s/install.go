package k3s

import (
	"context"
	"io/fs"
	"net/netip"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// Install tells the embedded containerd of the registries. The node's own knows them already.
func (r *rendering) Install(ctx context.Context, member distro.Member) error {
	registries := localregistry.AllRegistries(r.Config)
	// On a member that exists, an empty file takes the place of the registries that were removed.
	if !r.layout.OwnContainerd || (len(registries) == 0 && (member.IsNew || isMounted(member, registriesPath))) {
		return nil
	}
	text, err := yaml.Marshal(registriesOf(registries))
	if err != nil {
		return err
	}
	return node.WriteFiles(ctx, member, distro.Private(registriesPath, text))
}

func isMounted(member distro.Member, file string) bool {
	return slices.ContainsFunc(member.Desired.ExtraMounts, func(m config.Mount) bool {
		return strings.HasPrefix(file+"/", path.Clean(m.ContainerPath)+"/")
	})
}

// resolverScript prints the first file whose name servers pods can reach. k3s would also pass over a link-local
// one, as Podman and some clouds have, and send pods' queries to 8.8.8.8.
const resolverScript = `for file; do
  if grep -qs '^nameserver' "$file" &&
    ! grep -qE '^nameserver[[:space:]]+(127\.|0\.0\.0\.0|::1?([[:space:]]|$))' "$file"; then
    printf %s "$file"
    break
  fi
done`

// Start makes a new etcd only where there is nothing to join.
func (r *rendering) Start(
	ctx context.Context, member distro.Member, via *distro.Member, run singlebinary.RunService,
) error {
	files, err := proxyFile(ctx, member)
	if err != nil {
		return err
	}
	command, primary := "server", r.facts.Services[0]
	join := patch.Object{"agent-token": r.PKI.AgentPassword.Reveal()}
	switch {
	case via == nil:
		// The others get the keys from this one.
		files = append(files, tarstream.File{Path: r.dataDir + "/server", Mode: fs.ModeDir | 0o700})
		files = append(files, r.PKI.Files...)
		join["cluster-init"] = true
		join["token"] = r.PKI.ServerPassword.Reveal()
	case member.ControlPlane():
		address := via.Addresses.For(primary)
		if err := singlebinary.AwaitPorts(ctx, member, address, r.Timeout, r.layout.APIPort); err != nil {
			return err
		}
		join["server"] = "https://" + netip.AddrPortFrom(address, uint16(r.layout.APIPort)).String()
		join["token"] = joinToken(r.PKI, "server", r.PKI.ServerPassword)
	default:
		command = "agent"
		join = patch.Object{"server": "https://" + r.EndpointIn(primary)}
		join["token"] = joinToken(r.PKI, "node", r.PKI.AgentPassword)
	}
	if r.byNode[member.Name()]["resolv-conf"] == nil {
		file, err := node.Script(ctx, member, resolverScript, "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf")
		if err != nil {
			return err
		}
		if file != "" {
			join["resolv-conf"] = file
		}
	}
	text, err := yaml.Marshal(patch.Merge(r.byNode[member.Name()], join, nil))
	if err != nil {
		return err
	}
	if err := node.WriteFiles(ctx, member, append(files, distro.Private(configPath, text))...); err != nil {
		return err
	}
	return run(ctx, command)
}
