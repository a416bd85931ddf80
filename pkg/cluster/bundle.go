package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
)

// BundleOptions say which bundle to make. Every field may be empty.
type BundleOptions struct {
	// KubernetesVersion and Source are as in [BuildOptions].
	KubernetesVersion string
	Source            string
	// Arch is "amd64" or "arm64". The default is this machine's.
	Arch string
	// Addons are the add-ons whose software the bundle also gets.
	Addons []config.Addon
	// TrustedCAs are as in [BuildOptions].
	TrustedCAs []string
}

// BuildBundle puts all that nodes need in a directory, which must be empty or missing. The directory
// can be carried to a place with no network, and used there as a Source. It needs no engine.
func (m *Manager) BuildBundle(ctx context.Context, dir string, options BundleOptions) error {
	wanted := (&config.Cluster{Addons: options.Addons}).WithDefaults()
	if err := wanted.Validate(); err != nil {
		return err
	}
	if entries, err := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty; name a new directory", dir)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	builder, err := m.builder(nil)
	if err != nil {
		return err
	}
	defer m.keepFromPruning(ctx)()
	ctx, hangUp := withEnginesRoute(ctx, "")
	defer hangUp()
	if err := trustInDownloads(ctx, options.TrustedCAs); err != nil {
		return err
	}
	made, err := builder.Bundle(ctx, nodeimage.Request{
		KubernetesVersion: options.KubernetesVersion, Source: options.Source, Arch: cmp.Or(options.Arch, runtime.GOARCH),
	})
	if err != nil {
		return withCause(ctx, err)
	}
	copies := []func(dir string) error{made.CopyTo}
	for _, name := range wanted.Addons {
		addon, err := builder.Addon(ctx, nodeimage.Request{Source: made.Source, Arch: made.Arch}, name)
		if err != nil {
			return withCause(ctx, err)
		}
		copies = append(copies, addon.CopyTo)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return m.reporter().Step("Copying the bundle", func() error {
		for _, copyTo := range copies {
			if err := copyTo(dir); err != nil {
				return err
			}
		}
		return nil
	})
}
