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

// UnusedInCache returns the bundles that this kindlike would not take, old parts, and leftovers. With all, it returns every entry.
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
	if from.name != customSource {
		from.key = currentKey(from.name, versionText, details.Architecture)
	}
	return err == nil && from.imageName() == tag
}

// UnusedOnEngine returns what killed builds left, the node images that this kindlike would not take, and the bases of no
// other. With all, it returns current node images too. An image that a container has, or that the user has named, is in use.
func (b *Builder) UnusedOnEngine(ctx context.Context, all bool) (items []unused.Item, err error) {
	_ = b.Cache.EachAbandoned(scratchEntries, func(name string) error {
		s := scratch(name)
		items = append(items, unused.Item{Kind: unused.Container, Name: s.container(), Remove: func(ctx context.Context) error { return b.discard(ctx, s) }})
		return nil
	})
	images, imagesErr := b.Engine.ImageList(ctx, image.ListOptions{})
	containers, containersErr := b.Engine.ContainerList(ctx, container.ListOptions{All: true})
	if err := errors.Join(imagesErr, containersErr); err != nil {
		return nil, err
	}
	var keptLayers []string
	// Node images come first, since they decide about the bases.
	for _, repository := range []string{localRepository, baseRepository} {
		for _, summary := range images {
			ours := slices.DeleteFunc(slices.Clone(summary.RepoTags), func(tag string) bool { return !strings.HasPrefix(shortName(tag), repository+":") })
			if len(ours) == 0 {
				continue
			}
			details, err := b.Engine.ImageInspect(ctx, summary.ID)
			if err != nil {
				return nil, err
			}
			layers := details.RootFS.Layers
			keep := len(ours) < len(summary.RepoTags) || len(layers) == 0 || slices.ContainsFunc(containers, func(c container.Summary) bool { return c.ImageID == summary.ID })
			for _, tag := range ours {
				if tag = shortName(tag); repository == localRepository {
					keep = keep || !nodeTag.MatchString(tag) || (!all && isCurrent(tag, details))
				} else {
					keep = keep || slices.Contains(keptLayers, layers[len(layers)-1])
				}
			}
			if keep {
				keptLayers = append(keptLayers, layers...)
				continue
			}
			for _, tag := range ours {
				items = append(items, unused.Item{Kind: unused.Image, Name: shortName(tag), Size: summary.Size, Remove: func(ctx context.Context) error {
					// Without force, the engine refuses an image that a container has got meanwhile.
					_, err := b.Engine.ImageRemove(ctx, tag, image.RemoveOptions{PruneChildren: true})
					return err
				}})
			}
		}
	}
	return items, nil
}

// shortName takes away the registry that Podman puts before every name.
func shortName(tag string) string {
	return strings.TrimPrefix(strings.TrimPrefix(tag, "docker.io/"), "localhost/")
}
