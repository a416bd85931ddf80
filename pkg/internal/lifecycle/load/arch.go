package load

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// Arch returns a node's architecture, as Go names it.
func Arch(ctx context.Context, n node.Node) (string, error) {
	output, err := node.Output(ctx, n, "uname", "-m")
	if err != nil {
		return "", fmt.Errorf("on %s: %w", n.Name(), node.WithoutCommand(err))
	}
	machine := strings.TrimSpace(output)
	return cmp.Or(goArchitectures[machine], machine), nil
}

// ByArch splits a load into one for each architecture that its nodes have.
func (l Load) ByArch(ctx context.Context) (map[string]Load, error) {
	nodes, err := l.targets()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	loads := map[string]Load{}
	err = parallel.UntilError(ctx, nodes, func(ctx context.Context, n node.Node) error {
		arch, err := Arch(ctx, n)
		mu.Lock()
		defer mu.Unlock()
		part := l
		part.Nodes = slices.Concat(loads[arch].Nodes, []string{n.Name()})
		loads[arch] = part
		return err
	})
	return loads, err
}
