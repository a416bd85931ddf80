package cluster

import (
	"context"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/engine"
)

// BuildOptions say which node image to build. Every field may be empty.
type BuildOptions struct {
	// KubernetesVersion is like "1.34.3" or "1.34". The default depends on the source.
	KubernetesVersion string
	// Source is "release", "packages" or the directory of a bundle. Empty means
	// $KINDLIKE_SOURCE, or else "release", or "packages" where upstream cannot be reached at all.
	Source string
	// Image is a name to give the image, beside the one derived from its content.
	Image string
	// Arch is "amd64" or "arm64". The default is the engine's.
	Arch string
	// Provider is the engine to build on: docker or podman.
	Provider config.Provider
	// TrustedCAs are trusted by the downloads, and are as in [config.Cluster].
	TrustedCAs []string
}

// BuildNodeImage returns the name of a node image, which it pulls or builds unless the engine has it already.
func (m *Manager) BuildNodeImage(ctx context.Context, options BuildOptions) (string, error) {
	engines, err := engine.Choose(ctx, string(options.Provider))
	if err != nil {
		return "", err
	}
	defer engines.Close()
	if err := engines.Engines[0].CheckUsable(ctx); err != nil {
		return "", err
	}
	defer m.keepFromPruning(ctx)()
	builder, err := m.builder(engines.Engines[0])
	if err != nil {
		return "", err
	}
	ctx, hangUp := withEnginesRoute(ctx, options.Provider)
	defer hangUp()
	if err := trustInDownloads(ctx, options.TrustedCAs); err != nil {
		return "", err
	}
	image, err := builder.Ensure(ctx, nodeimage.Request{
		KubernetesVersion: options.KubernetesVersion, Source: options.Source, Arch: options.Arch, Tag: options.Image,
	})
	return image, withCause(ctx, err)
}

func (m *Manager) builder(on *engine.Engine) (*nodeimage.Builder, error) {
	store, err := cache.Default(m.reporter())
	return &nodeimage.Builder{Engine: on, Cache: store, Report: m.reporter()}, err
}
