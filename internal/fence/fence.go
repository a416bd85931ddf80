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
			args := []string{program, "--wait", action, chain, "-i", bridge, "!", "-o", bridge, "-j", "REJECT"}
			if os.Getuid() != 0 {
				args = slices.Insert(args, 0, "sudo")
			}
			return exec.Command(args[0], args[1:]...)
		}
		if present := command("--check").Run() == nil; present != up {
			if output, err := command(change).CombinedOutput(); err != nil {
				return fmt.Errorf("%s %s for %s: %w: %s", program, change, bridge, err, output)
			}
		}
	}
	return nil
}
