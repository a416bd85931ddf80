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
		return "", fmt.Errorf("%s=%s is not a repository; write one like registry.example/kindlike/node, with no tag, or none", RepositoryVariable, chosen)
	}
	return chosen, nil
}

// pull reports whether the engine now has an image from the repository. A failure only means a build, and is not tried again.
func (b *Builder) pull(ctx context.Context, from origin) bool {
	local := from.imageName()
	if b.repository == "" || from.name == customSource || b.unpublished[local] {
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
		// To prune, a second name would be the user's.
		_, _ = b.Engine.ImageRemove(ctx, published, image.RemoveOptions{})
		return nil
	})
	if b.unpublished[local] = err != nil; err != nil && ctx.Err() == nil {
		b.Report.Notef("Going on without it: %v", err)
	}
	return err == nil
}
