package nodeimage

import (
	"context"
	"encoding/json"
	"errors"
	"os"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"github.com/kindlike/kindlike/pkg/internal/artifact/agent"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/artifact/imagearchive"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

func (b *Builder) build(ctx context.Context, from origin) error {
	if err := errors.Join(b.Sweep(ctx), b.CheckPrivileged(ctx)); err != nil {
		return err
	}
	b.Report.Notef("Building the node image for Kubernetes %s; later runs reuse it", from.version)
	contents, err := from.open(ctx)
	if err != nil {
		return err
	}
	agentBinary, err := agent.Binary(ctx, contents.Arch, b.Report)
	if err != nil {
		return err
	}
	base := baseRepository + ":" + cache.Key(contents.Checksum(bundle.RootFS), embedded.Key("base"))
	if err := b.once(ctx, base, func() error {
		return b.Report.Step("Preparing the base system", func() error {
			return b.withAptProxy(ctx, func(proxy download.Proxy) error {
				return b.withScratch(ctx, func(s scratch) error { return b.buildBase(ctx, s, base, contents, proxy) })
			})
		})
	}); err != nil {
		return err
	}
	return b.withScratch(ctx, func(s scratch) error {
		return b.buildNode(ctx, s, nodeInputs{from, base, contents, agentBinary})
	})
}

// nodeInputs is what goes into a node image.
type nodeInputs struct {
	origin origin
	base   string
	bundle *bundle.Bundle
	agent  []byte
}

func (b *Builder) buildBase(ctx context.Context, s scratch, tag string, from *bundle.Bundle, via download.Proxy) error {
	rootfs, err := os.Open(from.Path(bundle.RootFS))
	if err != nil {
		return err
	}
	defer rootfs.Close()
	if err := b.Engine.Import(ctx, rootfs, s.image(), from.Arch); err != nil {
		return err
	}
	return b.addLayer(ctx, s, layer{
		from: s.image(), name: tag, arch: from.Arch, files: []tarstream.File{aptSettings(via)},
		script: "base/prepare.sh", args: embedded.BasePackages(),
		// The host's network reaches whatever mirror or proxy the user's own apt would.
		host:     container.HostConfig{NetworkMode: network.NetworkHost},
		settings: container.Config{Entrypoint: []string{"/bin/bash"}},
	})
}

func (b *Builder) buildNode(ctx context.Context, s scratch, in nodeInputs) error {
	manifest, err := json.Marshal(in.bundle.Manifest)
	if err != nil {
		return err
	}
	dir := b.Cache.Path(s.entry())
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	var preload []tarstream.File
	if err := b.Report.Measured("Flattening the cluster's images", func(meter *progress.Meter) (err error) {
		preload, err = in.preloadArchives(ctx, dir, meter)
		return err
	}); err != nil {
		return err
	}
	images := in.bundle.Images
	top := layer{
		from: in.base, name: in.origin.imageName(), arch: in.bundle.Arch, files: append(in.files(), preload...),
		script: "build/preload.sh", args: []string{images[bundle.Etcd], images[bundle.CoreDNS], images[bundle.Pause]},
		host: container.HostConfig{NetworkMode: network.NetworkNone, Privileged: true},
		settings: container.Config{
			Entrypoint: []string{node.AgentPath, "boot", "/sbin/init"},
			Env:        []string{imagearchive.SearchPath, "container=docker"},
			// systemd halts on this signal, and ignores SIGTERM.
			StopSignal: "SIGRTMIN+3",
			Labels: map[string]string{
				bundleLabel: string(manifest), agentLabel: agent.Version(), sourceLabel: in.origin.key, registryLabel: "true",
			},
		},
	}
	return b.Report.Step("Assembling the node image", func() error { return b.addLayer(ctx, s, top) })
}
