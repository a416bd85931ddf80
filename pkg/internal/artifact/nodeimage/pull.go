package nodeimage

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/docker/docker/api/types/image"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// RepositoryVariable names a repository that has node images under the tags that a build gives them, or is "none".
const RepositoryVariable = "KINDLIKE_IMAGE_REPOSITORY"

// stampedRepository is the default, which a release sets with the linker.
var stampedRepository string

func repository() (string, error) {
	chosen := cmp.Or(os.Getenv(RepositoryVariable), stampedRepository)
	if chosen == "" || chosen == "none" {
		return "", nil
	}
	if _, err := name.NewRepository(chosen); err != nil || strings.Contains(chosen, "://") {
		const remedy = "write one like registry.example/kindlike/node, with no tag, or none"
		return "", fmt.Errorf("%s=%s is not a repository; %s", RepositoryVariable, chosen, remedy)
	}
	return chosen, nil
}

// pull reports whether it got the image from the repository. A failed pull is not retried: the image is built instead.
func (b *Builder) pull(ctx context.Context, from origin) bool {
	local := from.imageName()
	if b.repository == "" || from.name == CustomSource || b.unpublished[local] {
		return false
	}
	published := b.repository + strings.TrimPrefix(local, localRepository)
	err := b.Report.Measured("Pulling "+published, func(meter *progress.Meter) error {
		if err := b.Engine.Pull(ctx, published, meter); err != nil || shortName(published) == local {
			return err
		}
		if err := b.Engine.ImageTag(ctx, published, local); err != nil {
			return err
		}
		// Pruning would take a second name for the user's, and keep the image.
		_, _ = b.Engine.ImageRemove(ctx, published, image.RemoveOptions{})
		return nil
	})
	b.unpublished[local] = err != nil
	if err != nil && ctx.Err() == nil {
		b.Report.Notef("Going on without it: %v", err)
	}
	return err == nil
}

// EnsurePulled makes sure that the engine has an image that the user named, pulling it if need be.
func (b *Builder) EnsurePulled(ctx context.Context, image string) error {
	if _, err := name.ParseReference(image); err != nil {
		return fmt.Errorf("%q is not a valid image name; write one like example/node:v1, in lower case", image)
	}
	// An old image is refused before it is pulled.
	if version, known := tagVersion(image); known && version.Minor < oldestPinnedMinor {
		return checkAge(image, version)
	}
	if have, err := b.Engine.HasImage(ctx, image); have || err != nil {
		return err
	}
	if err := b.CheckPrivileged(ctx); err != nil {
		return err
	}
	return b.Report.Measured("Pulling "+image, func(meter *progress.Meter) error {
		if err := b.Engine.Pull(ctx, image, meter); err != nil {
			return fmt.Errorf("the engine does not have the image %s, and cannot pull it; "+
				"check the name, or make it with 'kindlike build node-image --image %[1]s'\n  | %w", image, err)
		}
		return nil
	})
}
