package nodeimage

import (
	"context"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/network"

	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// CheckPrivileged tries a privileged container without needing any image, so that a refusal comes
// before a long build or pull. The container is empty: getting as far as its missing binary is success.
func (b *Builder) CheckPrivileged(ctx context.Context) error {
	const missing = "/kindlike-has-no-such-program"
	return b.withScratch(ctx, func(s scratch) error {
		// The check is short, and the engine would finish a request that was cut off.
		ctx := context.WithoutCancel(ctx)
		empty := tarstream.Reader([]tarstream.File{{Path: "probe"}})
		defer empty.Close()
		if err := b.Engine.Import(ctx, empty, s.image(), ""); err != nil {
			return err
		}
		host := container.HostConfig{Privileged: true, UsernsMode: "host", NetworkMode: network.NetworkNone, Init: new(false)}
		err := b.create(ctx, s, container.Config{Image: s.image(), Entrypoint: []string{missing}}, host)
		if err == nil {
			err = b.Engine.ContainerStart(ctx, s.container(), container.StartOptions{})
		}
		if engine.Says(err, missing) {
			return nil
		}
		return engine.ExplainPrivileged(err)
	})
}

// RunInAny returns what a shell script prints in a container of any node image, or "" if the engine has none.
func (b *Builder) RunInAny(ctx context.Context, script string) (string, error) {
	images, err := b.Engine.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("label", bundleLabel))})
	if err != nil || len(images) == 0 {
		return "", err
	}
	var output strings.Builder
	err = b.withScratch(ctx, func(s scratch) error {
		config := container.Config{Image: images[0].ID, Entrypoint: []string{"sh", "-c", script}}
		err := b.create(ctx, s, config, container.HostConfig{UsernsMode: "host", NetworkMode: network.NetworkNone})
		if err == nil {
			_, err = b.runToEnd(ctx, s.container(), &output)
		}
		return err
	})
	return output.String(), err
}
