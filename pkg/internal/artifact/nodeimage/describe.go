package nodeimage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"github.com/kindlike/kindlike/pkg/internal/artifact/agent"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/packages"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/release"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
)

const (
	// bundleLabel marks a node image as ours, and holds its bundle's manifest.
	bundleLabel = "kindlike.bundle"
	agentLabel  = "kindlike.agent-version"
	// registryLabel marks one that has docker-registry.
	registryLabel = "kindlike.has-registry"
	// sourceLabel has the key of the bundle's content.
	sourceLabel = "kindlike.source-key"

	// oldestPinnedMinor is the oldest Kubernetes 1.x whose kubeadm can patch one node's kubelet.
	oldestPinnedMinor = 25
)

// Image describes a node image, ours or kind's.
type Image struct {
	Name    string
	Version kubeversion.Version
	// Images are those of our bundle. An image of kind's has none, and has an Entrypoint instead.
	Images      bundle.Images
	Entrypoint  []string
	HasRegistry bool
	// Agent is the node agent, if the image lacks the one that goes with this kindlike.
	Agent []byte
	// ContainerdConfig is set if it was asked for.
	ContainerdConfig []byte
	// Uninspected is set in a dry run for an image that the user named.
	Uninspected bool
}

// IsOurs takes the labels of a node image, or of a container as the engine reports them.
func IsOurs(labels map[string]string) bool { return labels[bundleLabel] != "" }

// ManifestIn returns the bundle's manifest, given the labels of an image that [IsOurs].
func ManifestIn(labels map[string]string) []byte { return []byte(labels[bundleLabel]) }

// Describe inspects an image that the engine has.
func (b *Builder) Describe(ctx context.Context, name string, withContainerdConfig bool) (Image, error) {
	image := Image{Name: name}
	details, err := b.Engine.ImageInspect(ctx, name)
	if err != nil {
		return image, err
	}
	notANodeImage := fmt.Errorf("%s is not a node image; "+
		"use one from 'kindlike build node-image', or one of kind's kindest/node", name)
	if details.Config == nil || len(details.Config.Entrypoint) == 0 {
		return image, notANodeImage
	}
	labels := details.Config.Labels
	var manifest bundle.Manifest
	if IsOurs(labels) {
		manifest, err = format.Decode[bundle.Manifest](name, ManifestIn(labels), bundle.FormatVersion)
		if err != nil {
			return image, fmt.Errorf("%w\nYou can build the image again with 'kindlike build node-image'", err)
		}
	} else {
		image.Entrypoint = slices.Concat(details.Config.Entrypoint, details.Config.Cmd)
	}
	image.Images = manifest.Images
	image.HasRegistry = labels[registryLabel] != ""

	version := []byte(manifest.KubernetesVersion)
	files := map[string]*[]byte{}
	if image.Images == nil {
		files["/kind/version"] = &version
	}
	if withContainerdConfig {
		files[containerdconfig.Path] = &image.ContainerdConfig
	}
	if err := b.readFiles(ctx, name, files); errors.Is(err, fs.ErrNotExist) {
		return image, notANodeImage
	} else if err != nil {
		return image, err
	}
	image.Version, err = kubeversion.Parse(string(version))
	if err != nil {
		return image, fmt.Errorf("the version in %s: %w", name, err)
	}
	if err := checkAge(name, image.Version); err != nil || HasCurrentAgent(labels) {
		return image, err
	}
	image.Agent, err = agent.Binary(ctx, details.Architecture, b.Report)
	return image, err
}

// ReadFile returns one of an image's files.
func (b *Builder) ReadFile(ctx context.Context, image, path string) (content []byte, err error) {
	err = b.readFiles(ctx, image, map[string]*[]byte{path: &content})
	return content, err
}

// HasCurrentAgent takes the labels of an image or of its container, and is true if the image has this kindlike's agent.
func HasCurrentAgent(labels map[string]string) bool { return labels[agentLabel] == agent.Version() }

// readFiles uses a container that is never started, because the engine cannot read from an image.
func (b *Builder) readFiles(ctx context.Context, image string, files map[string]*[]byte) error {
	if len(files) == 0 {
		return nil
	}
	return b.withScratch(ctx, func(s scratch) error {
		err := b.create(ctx, s, container.Config{Image: image}, container.HostConfig{NetworkMode: network.NetworkNone})
		for path, content := range files {
			if err == nil {
				*content, err = b.Engine.ReadFile(ctx, s.container(), path)
			}
		}
		return err
	})
}

func checkAge(image string, version kubeversion.Version) error {
	if version.Minor < oldestPinnedMinor {
		return fmt.Errorf("%s has Kubernetes %s, and the oldest that kindlike boots is 1.%d; choose a newer image",
			image, version.Bare(), oldestPinnedMinor)
	}
	return nil
}

// versionInTag finds the version in the name of one of kind's images, wherever it is mirrored, or of ours.
var versionInTag = regexp.MustCompile(`(?:^|/)(?:kindest|kindlike)/node:(v1\.\d+\.\d+)`)

func tagVersion(image string) (version kubeversion.Version, known bool) {
	match := versionInTag.FindStringSubmatch(image)
	if match == nil {
		return version, false
	}
	version, err := kubeversion.Parse(match[1])
	return version, err == nil
}

// Preview describes an image as well as can be done with no engine and no network.
// An empty name stands for the image that request would build.
func Preview(name string, request Request) (Image, error) {
	image := Image{Name: name, Uninspected: name != "", ContainerdConfig: embedded.Read("node" + containerdconfig.Path)}
	if version, known := tagVersion(name); known {
		image.Version = version
		return image, checkAge(name, version)
	}
	version, err := request.validate()
	if err != nil {
		return image, err
	}
	var from source
	switch pinned := cmp.Or(request.source(), release.Name); {
	case pinned == release.Name || name != "":
		from, err = release.New(request.releaseVersion(version), "", cache.Cache{})
	case pinned == packages.Name:
		from, err = packages.New(version, "", cache.Cache{})
	default:
		custom, err := bundle.Open(forArch(forArch(pinned, "amd64"), "arm64"))
		if err != nil {
			return image, err
		}
		image.Images = custom.Images
		image.Version, err = parseSupported(custom.KubernetesVersion)
		return image, err
	}
	if err != nil {
		return image, err
	}
	image.Version = from.Version()
	image.Images, err = from.Images()
	return image, err
}

// IsKindImage reports whether this is one of kind's node images, which have no bundle and bring their own pod network.
func (i Image) IsKindImage() bool { return i.Images == nil }
