// Package nodeimage builds node images: a Debian base, a bundle, and the files of the images directory.
//
// An image's tag holds a hash of everything that goes into it, so finding the right image
// needs no network, and a change to any input means a new build.
package nodeimage

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/packages"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/release"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// recipeRevision must rise when this package's code changes what an image holds.
const recipeRevision = "2"

const (
	localRepository, baseRepository = "kindlike/node", "kindlike/base"
	// CustomSource stands for a bundle's directory in a tag.
	CustomSource = "custom"
)

// SourceVariable is the default for a request's source.
const SourceVariable = "KINDLIKE_SOURCE"

// Request says which image to get. Every field may be empty.
type Request struct {
	KubernetesVersion string
	// Source is "release", "packages" or a bundle's directory.
	Source string
	Arch   string
	// Tag is a further name for the image.
	Tag string
	// Distro is set if the nodes will also need a distribution's release of the same Kubernetes.
	Distro Distro
}

// Builder builds images on one engine.
type Builder struct {
	Engine *engine.Engine
	Cache  cache.Cache
	Report progress.Reporter

	// repository is set by Ensure, if images are to be pulled before they are built.
	repository  string
	unpublished map[string]bool
}

// Ensure returns the name of the requested image, which it pulls or builds if the engine lacks it.
func (b *Builder) Ensure(ctx context.Context, request Request) (_ string, err error) {
	arch := request.Arch
	if arch == "" {
		arch, err = b.Engine.Arch(ctx)
		if err != nil {
			return "", err
		}
	}
	b.repository, err = repository()
	if err != nil {
		return "", err
	}
	b.unpublished = map[string]bool{}
	from, err := b.sourceFor(ctx, request, arch)
	if err != nil {
		return "", err
	}
	image := from.imageName()
	if err := b.once(ctx, image, func() error {
		if b.pull(ctx, from) {
			return nil
		}
		return b.build(ctx, from)
	}); err != nil {
		return "", err
	}
	if request.Tag == "" {
		return image, nil
	}
	return request.Tag, b.Engine.ImageTag(ctx, image, request.Tag)
}

func (r Request) source() string { return cmp.Or(r.Source, os.Getenv(SourceVariable)) }

func (r Request) validate() (version kubeversion.Version, err error) {
	if r.Tag != "" {
		if _, err := name.NewTag(r.Tag); err != nil {
			return version, fmt.Errorf("%q is not a valid image tag; write one like example/node:v1, in lower case", r.Tag)
		}
	}
	if r.KubernetesVersion == "" {
		return version, nil
	}
	return parseSupported(r.KubernetesVersion)
}

func parseSupported(text string) (kubeversion.Version, error) {
	version, err := kubeversion.Parse(text)
	if err == nil && version.Minor < kubeversion.OldestMinor {
		err = fmt.Errorf("the oldest Kubernetes that node images are built for is 1.%d; choose that or a later one, not %s",
			kubeversion.OldestMinor, text)
	}
	return version, err
}

// once calls build unless the engine has the image, or another run makes it meanwhile.
func (b *Builder) once(ctx context.Context, image string, build func() error) error {
	if have, err := b.Engine.HasImage(ctx, image); have || err != nil {
		return err
	}
	unlock, err := b.Cache.Lock(ctx, "images/"+strings.NewReplacer("/", "-", ":", "-").Replace(image))
	if err != nil {
		return err
	}
	defer unlock()
	if have, err := b.Engine.HasImage(ctx, image); have || err != nil {
		return err
	}
	return build()
}

func (o origin) imageName() string {
	key := cache.Key(recipeRevision, o.key, embedded.Key("agent", "base", "build", "manifests", "node"))
	// A tag cannot hold the "+" of a version built from source.
	return fmt.Sprintf("%s:%s-%s-%s", localRepository, strings.ReplaceAll(o.version.String(), "+", "_"), o.name, key)
}

var sourceInTag = regexp.MustCompile(`:v1\.\d+\.\d+.*-(` + release.Name + `|` + packages.Name + `|` + CustomSource +
	`)-[0-9a-f]+$`)

// SourceOf returns the source that an image's name shows, or "" for a name that kindlike did not choose.
func SourceOf(image string) string {
	if match := sourceInTag.FindStringSubmatch(image); match != nil {
		return match[1]
	}
	return ""
}
