// Package fence keeps the traffic of test clusters on this machine. The e2e specs and the benchmark use it.
package fence

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
)

// Set puts up, or takes down, the rules that keep a Docker network's traffic on its bridge. It needs root or sudo.
// They reject, because a dropped lookup costs a node five seconds.
func Set(networkID string, up bool) error {
	bridge, change := "br-"+networkID[:12], "--delete"
	if up {
		change = "--insert"
	}
	for program, chain := range map[string]string{"iptables": "DOCKER-USER", "ip6tables": "FORWARD"} {
		command := func(action string) *exec.Cmd {
			return asRoot(program, "--wait", action, chain, "-i", bridge, "!", "-o", bridge, "-j", "REJECT")
		}
		if present := command("--check").Run() == nil; present != up {
			if output, err := command(change).CombinedOutput(); err != nil {
				return fmt.Errorf("%s %s for %s: %w: %s", program, change, bridge, err, output)
			}
		}
	}
	return nil
}

// SetRouting fences a bridge, which need not exist yet, by routing nothing that comes from it. It is for Podman, whose firewall rules come before any of ours.
func SetRouting(bridge string, up bool) error {
	for _, family := range []string{"-4", "-6"} {
		rule := func(action string) *exec.Cmd {
			return asRoot("ip", family, "rule", action, "iif", bridge, "priority", "100", "prohibit")
		}
		// There may be none.
		if _ = rule("delete").Run(); !up {
			continue
		}
		if output, err := rule("add").CombinedOutput(); err != nil {
			return fmt.Errorf("ip %s rule for %s: %w: %s", family, bridge, err, output)
		}
	}
	return nil
}

func asRoot(args ...string) *exec.Cmd {
	if os.Getuid() != 0 {
		args = slices.Insert(args, 0, "sudo")
	}
	return exec.Command(args[0], args[1:]...)
}
