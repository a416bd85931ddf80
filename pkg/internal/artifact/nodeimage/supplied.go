package nodeimage

import (
	"context"
	"fmt"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// EnsurePulled makes sure that the engine has an image that the user named, pulling it if need be.
func (b *Builder) EnsurePulled(ctx context.Context, image string) error {
	if _, err := name.ParseReference(image); err != nil {
		return fmt.Errorf("%q is not a valid image name; write one like example/node:v1, in lower case", image)
	}
	if err := checkTagVersion(image); err != nil {
		return err
	}
	if have, err := b.Engine.HasImage(ctx, image); have || err != nil {
		return err
	}
	if err := b.CheckPrivileged(ctx); err != nil {
		return err
	}
	return b.Report.Measured("Pulling "+image, func(meter *progress.Meter) error {
		if err := b.Engine.Pull(ctx, image, meter); err != nil {
			return fmt.Errorf("the engine does not have the image %s, and cannot pull it; check the name, or make it with 'kindlike build node-image --image %[1]s'\n  | %w", image, err)
		}
		return nil
	})
}
