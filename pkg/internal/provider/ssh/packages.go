package ssh

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// packageManager knows how to install, and the packages whose names are not those of their binaries.
type packageManager struct {
	// install takes the packages, after the commands in before have run.
	before   [][]string
	install  []string
	packages map[string]string
}

var commonPackages = map[string]string{
	"cp": "coreutils", "sha256sum": "coreutils", "timeout": "coreutils", "xargs": "findutils",
	"ip6tables": "iptables", "flock": "util-linux", "losetup": "util-linux", "mount": "util-linux",
	"nsenter": "util-linux", "unshare": "util-linux",
}

var packageManagers = map[string]packageManager{
	"apt-get": {
		// A recommended package would bring a firewall of its own.
		[][]string{{"apt-get", "update"}}, []string{"apt-get", "install", "-y", "--no-install-recommends"},
		map[string]string{"ip": "iproute2", "bridge": "iproute2", "losetup": "mount", "mount": "mount"},
	},
	"dnf": {
		nil, []string{"dnf", "install", "-y"},
		map[string]string{"ip": "iproute", "bridge": "iproute", "conntrack": "conntrack-tools"},
	},
}

// installCommands is nil for a host whose package manager is not known.
func installCommands(f facts, binaries []string) [][]string {
	manager, known := packageManagers[f.one("package-manager")]
	if !known || len(binaries) == 0 {
		return nil
	}
	var packages []string
	for _, binary := range binaries {
		packages = append(packages, cmp.Or(manager.packages[binary], commonPackages[binary], binary))
	}
	slices.Sort(packages)
	return append(slices.Clone(manager.before), slices.Concat(manager.install, slices.Compact(packages)))
}

func neededBinaries(desired *config.Cluster, tunnel node.Tunnel) []string {
	const always = "bash conntrack cp flock ip iptables losetup mount nsenter sha256sum tar timeout unshare xargs"
	binaries := strings.Fields(always)
	if tunnel == node.VXLAN {
		binaries = append(binaries, "bridge")
	}
	if desired.Networking.IPFamily != config.IPv4 {
		binaries = append(binaries, "ip6tables")
	}
	return binaries
}

// checkBinaries leaves in s.installs what is to be run, if install is set.
func (s *setup) checkBinaries(needed []string, install bool) {
	lacking := s.facts.missing("binary", needed...)
	commands := installCommands(s.facts, lacking)
	switch list := strings.Join(lacking, ", "); {
	case len(lacking) == 0:
	case commands == nil:
		s.refuse("it lacks the binaries %s; install them with its package manager "+
			"(ip and bridge are in iproute2, conntrack may be in conntrack-tools)", list)
	case install:
		s.installs = commands
	default:
		s.refuse("it lacks the binaries %s; install them, or pass --install-packages", list)
		s.suggest(commandLine(commands, s.sudo))
	}
}

func commandLine(commands [][]string, sudo string) string {
	var parts []string
	for _, command := range commands {
		parts = append(parts, sudo+strings.Join(command, " "))
	}
	return strings.Join(parts, " && ")
}

func (m *member) installPackages(ctx context.Context) error {
	for _, command := range m.setup.installs {
		if err := node.Exec(ctx, m, append([]string{"env", "DEBIAN_FRONTEND=noninteractive"}, command...)...); err != nil {
			return fmt.Errorf("host %s: cannot install packages; check its package sources: %w", m, err)
		}
	}
	return nil
}
