// Package fence keeps the traffic of test clusters on this machine. The e2e specs and the benchmark use it.
package fence

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
)

// Set puts up, or takes down, the rules that keep a Docker network's traffic on its bridge. It needs root or sudo.
// They reject, because a dropped lookup costs a node five seconds.
func Set(networkID string, up bool) error {
	bridge := "br-" + networkID[:12]
	return errors.Join(rule{"iptables", "filter", "DOCKER-USER", bridge, "REJECT"}.set(up), rule{"ip6tables", "filter", "FORWARD", bridge, "REJECT"}.set(up))
}

// SetBeforeFilter does that for a bridge of Podman's, whose own filter rules would come before ours. It can only drop.
func SetBeforeFilter(bridge string, up bool) error {
	return errors.Join(rule{"iptables", "mangle", "FORWARD", bridge, "DROP"}.set(up), rule{"ip6tables", "mangle", "FORWARD", bridge, "DROP"}.set(up))
}

type rule struct{ program, table, chain, bridge, verdict string }

func (r rule) command(action string) *exec.Cmd {
	args := []string{r.program, "--wait", "--table", r.table, action, r.chain, "-i", r.bridge, "!", "-o", r.bridge, "-j", r.verdict}
	if os.Getuid() != 0 {
		args = slices.Insert(args, 0, "sudo")
	}
	return exec.Command(args[0], args[1:]...)
}

func (r rule) set(up bool) error {
	change := "--delete"
	if up {
		change = "--insert"
	}
	if present := r.command("--check").Run() == nil; present != up {
		if output, err := r.command(change).CombinedOutput(); err != nil {
			return fmt.Errorf("%s %s for %s: %w: %s", r.program, change, r.bridge, err, output)
		}
	}
	return nil
}
