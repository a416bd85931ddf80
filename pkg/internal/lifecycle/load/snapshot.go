package load

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/imageload"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// ToSnapshot copies the loaded images into a draft, and sets saved to them. It loads nothing.
func ToSnapshot(draft imageload.Draft, saved *[]snapshot.Image) Source {
	return func(ctx context.Context, loader *imageload.Loader) (_ []imageload.Loaded, err error) {
		*saved, err = loader.Save(ctx, draft)
		return nil, err
	}
}

// FromSnapshot gives each node the names that it lacks. A name that a node has stays as it is.
func FromSnapshot(images []snapshot.Image, from snapshot.Reader) Source {
	return func(ctx context.Context, loader *imageload.Loader) ([]imageload.Loaded, error) {
		return loader.Restore(ctx, images, from)
	}
}

// ErrUnreadable is wrapped by the error of a [Copy] that cannot tell which images were loaded.
var ErrUnreadable = errors.New("the loaded images cannot be listed")

// Copy gives each target the images that were loaded into every one of some nodes.
func Copy(ctx context.Context, from []node.Node, targets []Load) error {
	source, err := imageload.Connect(ctx, from, "", &progress.Meter{})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	defer source.Close()
	images, err := source.Common(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	if len(images) == 0 {
		return nil
	}
	return parallel.UntilError(ctx, targets, func(ctx context.Context, target Load) error {
		if fits, err := target.hasArchitectureOf(ctx, from[0]); !fits {
			return err
		}
		_, err := target.Run(ctx, FromSnapshot(images, source), nil)
		return err
	})
}

// hasArchitectureOf warns if the nodes do not. They may be able to pull the right images under the same names.
func (l Load) hasArchitectureOf(ctx context.Context, other node.Node) (bool, error) {
	var found [2]string
	for i, n := range []node.Node{l.Machines[0], other} {
		output, err := node.Script(ctx, n, probeScript, node.AgentPath)
		if err != nil {
			return false, fmt.Errorf("on %s: %w", n.Name(), node.WithoutCommand(err))
		}
		found[i], _, _ = strings.Cut(output, "\n")
	}
	if found[0] != found[1] {
		l.Report.Notef("Warning: %s is %s, so it does not get the images that were loaded into the %s nodes",
			l.Machines[0].Name(), found[0], found[1])
	}
	return found[0] == found[1], nil
}
