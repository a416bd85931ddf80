package cri

import (
	"context"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// Sandbox is a pod as its node runs it.
type Sandbox struct {
	ID          string
	Metadata    struct{ UID string }
	Annotations struct {
		Source string `json:"kubernetes.io/config.source"`
	}
}

// Static reports whether the pod comes from a file on the node, and not from the API.
func (s Sandbox) Static() bool { return s.Annotations.Source != "api" }

// Sandboxes returns those of a node's pods that are set up.
func Sandboxes(ctx context.Context, n node.Node) ([]Sandbox, error) {
	var list struct{ Items []Sandbox }
	err := crictl(ctx, n, &list, "pods", "--state=ready", "--output=json")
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
