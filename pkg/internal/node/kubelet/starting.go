package kubelet

import (
	"context"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

const podsDir = "/var/lib/kubelet/pods"

// The kubelet makes a pod's directory before its sandbox, and an entry in "containers" before each container.
// An old directory is one that the kubelet cannot remove, or that of a pod which waits for something else.
var startingScript = node.ShellScript{Name: "pods-starting", Source: `cd "$1" 2>/dev/null || exit 0
for uid in $(find . -mindepth 1 -maxdepth 1 -mmin -2 -printf '%f\n'); do
  set -- "$uid"/containers/*
  [ -e "$1" ] || echo "$uid"
done`}

// StartingPods returns the UIDs of the pods that the kubelet has lately begun, and that have had no container.
// The runtime lists a sandbox only once it is set up, so these may be about to get one.
func StartingPods(ctx context.Context, n node.Node) ([]string, error) {
	output, err := startingScript.Run(ctx, n, podsDir)
	return strings.Fields(output), err
}
