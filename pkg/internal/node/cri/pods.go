package cri

import (
	"context"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// SettingsAnnotation changes with a pod's settings, and so tells a pod that runs with the new ones.
const SettingsAnnotation = "kindlike/settings"

// Sandbox is a pod as its node runs it.
type Sandbox struct {
	ID, State   string
	Metadata    struct{ UID string }
	Annotations struct {
		Source string `json:"kubernetes.io/config.source"`
		// Settings has the value of [SettingsAnnotation].
		Settings string `json:"kindlike/settings"`
	}
}

// Static reports whether the pod comes from a file on the node, and not from the API.
func (s Sandbox) Static() bool { return s.Annotations.Source != "api" }

// Ready is false of a sandbox that has been stopped.
func (s Sandbox) Ready() bool { return s.State == "SANDBOX_READY" }

// Sandboxes returns a node's sandboxes, but for those that are still being set up.
func Sandboxes(ctx context.Context, n node.Node) ([]Sandbox, error) {
	var list struct{ Items []Sandbox }
	err := crictl(ctx, n, &list, "pods", "--output=json")
	return list.Items, err
}

// The kubelet may remove a sandbox first, so a failure shows only in the next list.
var killScript = node.ShellScript{Name: "pods-kill", Source: `
printf '%s\n' "$@" | xargs -n 4 -P 8 crictl --timeout=1m stopp >/dev/null 2>&1 || true`}

// Kill ends sandboxes with no grace period, and takes their network away.
func Kill(ctx context.Context, n node.Node, ids []string) error {
	_, err := killScript.Run(ctx, n, ids...)
	return err
}

// Unfinished returns a node's containers that run, or that may be about to.
func Unfinished(ctx context.Context, n node.Node) ([]Container, error) {
	var list struct{ Containers []Container }
	err := crictl(ctx, n, &list, "ps", "--all", "--output=json")
	return slices.DeleteFunc(list.Containers, Container.Exited), err
}

// The runtime refuses to remove a container that is starting, which shows in the next list too.
var removeScript = node.ShellScript{Name: "containers-remove", Source: `
crictl --timeout=1m rm --force "$@" >/dev/null 2>&1 || true`}

// Remove ends containers with no grace period, and removes them.
func Remove(ctx context.Context, n node.Node, ids []string) error {
	_, err := removeScript.Run(ctx, n, ids...)
	return err
}

var stopScript = node.ShellScript{Name: "containers-restart", Source: `
crictl ps --quiet --name "^($1)\$" | xargs -r -n 1 -P 0 crictl --timeout=1m stop --timeout=2`}

// StopCommand stops the running containers that have these names. A kubelet that runs starts them again.
// An API server would use all of a longer grace period, waiting for its watches to end.
func StopCommand(names ...string) []string { return stopScript.Args(strings.Join(names, "|")) }
