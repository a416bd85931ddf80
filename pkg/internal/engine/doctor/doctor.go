// Package doctor judges whether an engine's machine can hold a cluster, and says what to do where it cannot.
package doctor

import (
	"fmt"
	"net/netip"

	"github.com/docker/docker/api/types/system"

	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// Verdict is how a check came out.
type Verdict string

// The verdicts. Package cluster publishes them under the same values.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warning"
	Problem Verdict = "problem"
	Unknown Verdict = "unknown"
)

// Finding is the result of one check.
type Finding struct {
	Check          string
	Verdict        Verdict
	Detail, Remedy string
}

// Size is a number of nodes.
type Size struct{ ControlPlanes, Workers int }

func (s Size) needs(perControlPlane, perWorker int64) int64 {
	return int64(s.ControlPlanes)*perControlPlane + int64(s.Workers)*perWorker
}

// Facts are all that the checks go by.
type Facts struct {
	// Desired are the nodes to make, and Running those that the engine has.
	Desired, Running Size

	Engine system.Info
	Podman bool
	// InVM and Remote say where the engine is, if not on this machine's own kernel.
	InVM, Remote bool
	Kernel       Kernel

	// Network is that of the nodes. Its Subnet is invalid if it is yet to be made.
	Network string
	Subnet  netip.Prefix
	// ClusterSubnets are those of pods and Services.
	ClusterSubnets []netip.Prefix
	Routes         []Route
	// Proxies are the URLs that the nodes would be given.
	Proxies []secret.Value
}

// Examine returns a finding for each check.
func Examine(f Facts) []Finding {
	return []Finding{f.cgroups(), f.inotify(), f.openFiles(), f.disk(), f.memory(), f.subnets(), f.proxies()}
}

func finding(check string, verdict Verdict, format string, args ...any) Finding {
	return Finding{Check: check, Verdict: verdict, Detail: fmt.Sprintf(format, args...)}
}

func (f Finding) remedy(format string, args ...any) Finding {
	f.Remedy = fmt.Sprintf(format, args...)
	return f
}

// notProbed is for what only the engine's own kernel could tell.
func notProbed(check string) Finding {
	return finding(check, Unknown, "the engine's machine cannot be probed without a node image").
		remedy("run 'kindlike build node-image', and then this command again")
}

// cli is the engine's own command.
func (f Facts) cli() string {
	if f.Podman {
		return "podman"
	}
	return "docker"
}

// onMachine says where and how to run a command as root on the engine's machine.
func (f Facts) onMachine(command string) string {
	switch {
	case f.InVM && f.Podman:
		return "podman machine ssh sudo " + command
	case f.InVM:
		return "docker run --rm --privileged busybox " + command
	case f.Remote:
		return "on the engine's host: sudo " + command
	}
	return "sudo " + command
}
