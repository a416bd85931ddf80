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
	return rule{"filter", "br-" + networkID[:12], "REJECT"}.set("DOCKER-USER", up)
}

// SetBeforeFilter does that for a bridge of Podman's, whose own filter rules would come before ours. It can only drop.
func SetBeforeFilter(bridge string, up bool) error {
	return rule{"mangle", bridge, "DROP"}.set("FORWARD", up)
}

type rule struct{ table, bridge, verdict string }

func (r rule) set(chainV4 string, up bool) error {
	return errors.Join(r.setIn("iptables", chainV4, up), r.setIn("ip6tables", "FORWARD", up))
}

func (r rule) command(binary, action, chain string) *exec.Cmd {
	args := []string{binary, "--wait", "--table", r.table, action, chain}
	args = append(args, "-i", r.bridge, "!", "-o", r.bridge, "-j", r.verdict)
	if os.Getuid() != 0 {
		args = slices.Insert(args, 0, "sudo")
	}
	return exec.Command(args[0], args[1:]...)
}

func (r rule) setIn(binary, chain string, up bool) error {
	change := "--delete"
	if up {
		change = "--insert"
	}
	if present := r.command(binary, "--check", chain).Run() == nil; present != up {
		if output, err := r.command(binary, change, chain).CombinedOutput(); err != nil {
			return fmt.Errorf("%s %s for %s: %w: %s", binary, change, r.bridge, err, output)
		}
	}
	return nil
}
