package cri

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// Runs returns the containers of a namespace's pods in any state, the newest first.
func Runs(ctx context.Context, n node.Node, namespace string) ([]Container, error) {
	var list struct{ Containers []Container }
	err := crictl(ctx, n, &list, "ps", "--all", "--output=json", "--label=io.kubernetes.pod.namespace="+namespace)
	return list.Containers, err
}

// Exit is how a run ended. Its times are by the node's clock.
type Exit struct {
	StartedAt, FinishedAt time.Time
}

// Lasted is 0 for a container whose command could not be started.
func (e Exit) Lasted() time.Duration {
	if e.StartedAt.Unix() <= 0 {
		return 0
	}
	return e.FinishedAt.Sub(e.StartedAt)
}

// InspectExit returns how a container ended, and the runtime's message if the container could not start.
func InspectExit(ctx context.Context, n node.Node, id string) (exit Exit, message string, err error) {
	var details struct {
		Status struct {
			Exit
			Message string
		}
	}
	err = crictl(ctx, n, &details, "inspect", "--output=json", id)
	return details.Status.Exit, details.Status.Message, err
}

// LastLines returns the end of a container's log, or "" if that cannot be read.
func LastLines(ctx context.Context, n node.Node, id string, lines int) string {
	output, _ := node.Script(ctx, n, `crictl logs --tail="$1" "$2" 2>&1`, strconv.Itoa(lines), id)
	return strings.TrimSpace(output)
}

func crictl[T any](ctx context.Context, n node.Node, result *T, args ...string) error {
	output, err := node.Output(ctx, n, append([]string{"crictl"}, args...)...)
	if err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(output), result); err != nil {
		return fmt.Errorf("reading the containers of %s: %w", n.Name(), err)
	}
	return nil
}
