package nodeimage

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/packages"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/release"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/unused"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

// partLife is how long downloads and the parts of bundles are kept after their last use.
const partLife = 30 * 24 * time.Hour

var (
	nodeTag    = regexp.MustCompile(`^` + localRepository + `:(v.+)-([a-z]+)-[0-9a-f]{12}$`)
	bundleName = regexp.MustCompile(`^kubeadm-(v.+)-(amd64|arm64)-([a-z]+)-([0-9a-f]{12})$`)
)

// UnusedInCache returns outdated bundles, old parts and downloads, and leftovers. With all, it returns every entry.
func UnusedInCache(store cache.Cache, all bool) ([]unused.Item, error) {
	aged := func(_ string, used time.Time) bool { return all || time.Since(used) > partLife }
	bundles, bundlesErr := store.Unused("bundles", func(name string, _ time.Time) bool {
		parts := bundleName.FindStringSubmatch(name)
		return all || parts == nil || currentKey(parts[3], parts[1], parts[2]) != parts[4]
	})
	parts, partsErr := store.Unused("parts", aged)
	downloads, downloadsErr := store.Unused("downloads", aged)
	return slices.Concat(bundles, parts, downloads), errors.Join(bundlesErr, partsErr, downloadsErr)
}

// currentKey returns the key that a source has now, or "" if it no longer has the version.
func currentKey(name, versionText, arch string) string {
	var from source
	version, err := kubeversion.Parse(versionText)
	if err == nil && name == packages.Name {
		from, err = packages.New(version, arch, cache.Cache{})
	} else if err == nil && name == release.Name {
		from, err = release.New(version, arch, cache.Cache{})
	}
	if err != nil || from == nil {
		return ""
	}
	return from.Key()
}

// isCurrent reports whether this kindlike would take a node image for some request.
func isCurrent(tag string, details image.InspectResponse) bool {
	parts := nodeTag.FindStringSubmatch(tag)
	if parts == nil || details.Config == nil {
		return false
	}
	versionText := strings.ReplaceAll(parts[1], "_", "+")
	version, err := kubeversion.Parse(versionText)
	from := origin{name: parts[2], version: version, key: details.Config.Labels[sourceLabel]}
	if from.name != CustomSource {
		from.key = currentKey(from.name, versionText, details.Architecture)
	}
	return err == nil && from.imageName() == tag
}

// UnusedOnEngine returns what killed builds left, outdated node images, and base images that no kept image builds on.
// With all, it returns current node images too. An image that a container uses, or that the user has tagged, is kept.
func (b *Builder) UnusedOnEngine(ctx context.Context, all bool) ([]unused.Item, error) {
	images, imagesErr := b.Engine.ImageList(ctx, image.ListOptions{})
	containers, containersErr := b.Engine.ContainerList(ctx, container.ListOptions{All: true})
	if err := errors.Join(imagesErr, containersErr); err != nil {
		return nil, err
	}
	items := b.abandonedScratch()
	keeper := keeper{all: all, containers: containers}
	// Node images come first, since they decide about the bases.
	for _, repository := range []string{localRepository, baseRepository} {
		for _, summary := range images {
			tags := tagsIn(repository, summary)
			if len(tags) == 0 {
				continue
			}
			details, err := b.Engine.ImageInspect(ctx, summary.ID)
			if err != nil {
				return nil, err
			}
			if len(tags) < len(summary.RepoTags) || keeper.needs(summary.ID, repository, tags, details) {
				keeper.layers = append(keeper.layers, details.RootFS.Layers...)
				continue
			}
			items = append(items, b.unusedTags(tags, summary.Size)...)
		}
	}
	return items, nil
}

func tagsIn(repository string, summary image.Summary) []string {
	foreign := func(tag string) bool { return !strings.HasPrefix(shortName(tag), repository+":") }
	return slices.DeleteFunc(slices.Clone(summary.RepoTags), foreign)
}

// keeper decides which of our images stay.
type keeper struct {
	all        bool
	containers []container.Summary
	// layers are those of the images that are kept so far.
	layers []string
}

func (k keeper) needs(id, repository string, tags []string, details image.InspectResponse) bool {
	layers := details.RootFS.Layers
	inUse := slices.ContainsFunc(k.containers, func(c container.Summary) bool { return c.ImageID == id })
	if inUse || len(layers) == 0 {
		return true
	}
	if repository == baseRepository {
		return slices.Contains(k.layers, layers[len(layers)-1])
	}
	return slices.ContainsFunc(tags, func(tag string) bool {
		return !nodeTag.MatchString(shortName(tag)) || (!k.all && isCurrent(shortName(tag), details))
	})
}

func (b *Builder) abandonedScratch() (items []unused.Item) {
	_ = b.Cache.EachAbandoned(scratchEntries, func(name string) error {
		remove := func(ctx context.Context) error { return b.discard(ctx, scratch(name)) }
		items = append(items, unused.Item{Kind: unused.Container, Name: scratch(name).container(), Remove: remove})
		return nil
	})
	return items
}

func (b *Builder) unusedTags(tags []string, size int64) (items []unused.Item) {
	for _, tag := range tags {
		remove := func(ctx context.Context) error {
			// Without force, the engine refuses an image that a container has started to use meanwhile.
			_, err := b.Engine.ImageRemove(ctx, tag, image.RemoveOptions{PruneChildren: true})
			return err
		}
		items = append(items, unused.Item{Kind: unused.Image, Name: shortName(tag), Size: size, Remove: remove})
	}
	return items
}

// shortName takes away the registry that Podman puts before every name.
func shortName(tag string) string {
	return strings.TrimPrefix(strings.TrimPrefix(tag, "docker.io/"), "localhost/")
}
