package nodeimage

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
)

const scratchEntries = "scratch"

// scratch names the temporary container, image and directory of one piece of work.
// Its lock in the cache tells whether the run that owns them is still alive.
type scratch string

func (s scratch) container() string { return "kindlike-scratch-" + string(s) }
func (s scratch) image() string     { return "kindlike/scratch:" + string(s) }
func (s scratch) entry() string     { return scratchEntries + "/" + string(s) }

// withScratch calls do, and then removes whatever it made under the scratch names.
func (b *Builder) withScratch(ctx context.Context, do func(scratch) error) error {
	s := scratch(strings.ToLower(rand.Text()))
	unlock, err := b.Cache.Lock(ctx, s.entry())
	if err != nil {
		return err
	}
	defer unlock()
	return errors.Join(do(s), b.discard(context.WithoutCancel(ctx), s))
}

// Sweep removes what builds that were killed have left, on the engine and in the cache.
func (b *Builder) Sweep(ctx context.Context) error {
	return b.Cache.EachAbandoned(scratchEntries, func(name string) error { return b.discard(ctx, scratch(name)) })
}

func (b *Builder) discard(ctx context.Context, s scratch) error {
	if err := b.Engine.Remove(ctx, s.container()); err != nil {
		return err
	}
	if _, err := b.Engine.ImageRemove(ctx, s.image(), image.RemoveOptions{}); err != nil && !cerrdefs.IsNotFound(err) {
		return err
	}
	return b.Cache.Forget(s.entry())
}

// create makes the scratch container. It is not cancelled with ctx, because the engine would finish a request that
// was cut off, perhaps after the clean-up.
func (b *Builder) create(ctx context.Context, s scratch, config container.Config, host container.HostConfig) error {
	_, err := b.Engine.ContainerCreate(context.WithoutCancel(ctx), &config, &host, nil, nil, s.container())
	return err
}
