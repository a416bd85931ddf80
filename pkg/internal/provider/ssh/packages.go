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

// packageManager knows how to install, and the packages whose names are not their programs'.
type packageManager struct {
	// commands end with the one that takes the packages.
	commands [][]string
	packages map[string]string
}

var commonPackages = map[string]string{
	"cp": "coreutils", "sha256sum": "coreutils", "timeout": "coreutils", "xargs": "findutils", "ip6tables": "iptables",
	"flock": "util-linux", "losetup": "util-linux", "mount": "util-linux", "nsenter": "util-linux", "unshare": "util-linux",
}

var packageManagers = map[string]packageManager{
	"apt-get": {
		// A recommended package would bring a firewall of its own.
		[][]string{{"apt-get", "update"}, {"apt-get", "install", "-y", "--no-install-recommends"}},
		map[string]string{"ip": "iproute2", "bridge": "iproute2", "losetup": "mount", "mount": "mount"},
	},
	"dnf": {
		[][]string{{"dnf", "install", "-y"}},
		map[string]string{"ip": "iproute", "bridge": "iproute", "conntrack": "conntrack-tools"},
	},
}

// installCommands is nil for a host whose package manager is not known.
func installCommands(f facts, programs []string) [][]string {
	manager, known := packageManagers[f.one("package-manager")]
	if !known || len(programs) == 0 {
		return nil
	}
	var packages []string
	for _, program := range programs {
		packages = append(packages, cmp.Or(manager.packages[program], commonPackages[program], program))
	}
	slices.Sort(packages)
	commands, last := slices.Clone(manager.commands), len(manager.commands)-1
	commands[last] = slices.Concat(commands[last], slices.Compact(packages))
	return commands
}

func neededPrograms(wanted *config.Cluster, tunnel node.Tunnel) []string {
	programs := strings.Fields("bash conntrack cp flock ip iptables losetup mount nsenter sha256sum tar timeout unshare xargs")
	if tunnel == node.VXLAN {
		programs = append(programs, "bridge")
	}
	if wanted.Networking.IPFamily != config.IPv4 {
		programs = append(programs, "ip6tables")
	}
	return programs
}

// checkPrograms leaves in s.installs what is to be run, if install is set.
func (s *setup) checkPrograms(needed []string, install bool) {
	lacking := slices.DeleteFunc(needed, func(name string) bool { return s.facts.has("program", name) })
	commands := installCommands(s.facts, lacking)
	switch list := strings.Join(lacking, ", "); {
	case len(lacking) == 0:
	case commands == nil:
		s.refuse("it lacks the programs %s; install them with its package manager (ip and bridge are in iproute2, conntrack may be in conntrack-tools)", list)
	case install:
		s.installs = commands
	default:
		s.refuse("it lacks the programs %s; install them, or pass --install-packages", list)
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

// installPackages reports whether any host needed some.
func (c *Cluster) installPackages(ctx context.Context) (installed bool, err error) {
	lacking := c.selected(func(m *member) bool { return m.setup != nil && m.setup.installs != nil })
	if len(lacking) == 0 {
		return false, nil
	}
	return true, c.Report.Step("Installing packages", func() error {
		return onEach(lacking, func(m *member) error {
			for _, command := range m.setup.installs {
				if err := node.Exec(ctx, m, append([]string{"env", "DEBIAN_FRONTEND=noninteractive"}, command...)...); err != nil {
					return fmt.Errorf("host %s: cannot install packages; check its package sources: %w", m.Host, err)
				}
			}
			return nil
		})
	})
}
