package release

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/artifact/imagearchive"
)

func fetchImage(ctx context.Context, files download.Downloader, role bundle.Role, b *bundle.Bundle) error {
	image, err := pull(ctx, files, b.Images[role], b.Arch)
	if err != nil {
		return err
	}
	return imagearchive.Save(b.Path(role.File()), b.Images[role], image)
}

func fetchRootFS(ctx context.Context, files download.Downloader, b *bundle.Bundle) error {
	image, err := pull(ctx, files, debianImage, b.Arch)
	if err != nil {
		return err
	}
	merged := mutate.Extract(image)
	return errors.Join(b.Put(bundle.RootFS, merged), merged.Close())
}

// pull returns an image whose layers are in the cache. They go through our own
// downloader, because the registry library cannot resume one in a later run.
func pull(ctx context.Context, files download.Downloader, imageName, arch string) (v1.Image, error) {
	remaining, err := endpointsFor(ctx, imageName)
	if err != nil {
		return nil, pullError(imageName, err)
	}
	for {
		found, err := findFirst(ctx, files, remaining, arch)
		if err != nil {
			return nil, pullError(imageName, err)
		}
		image, err := found.fetchLayers(ctx, files)
		if err == nil {
			return image, nil
		}
		// A mirror may have the manifest and lack a layer.
		remaining = found.fallbacks
		if len(remaining) == 0 {
			return nil, pullError(imageName, err)
		}
	}
}

func pullError(imageName string, err error) error {
	err = fmt.Errorf("pulling %s: %w", imageName, err)
	status, answered := errors.AsType[*download.StatusError](err)
	switch {
	case answered && status.Code == http.StatusTooManyRequests && strings.HasPrefix(imageName, dockerHub):
		const limited = "Docker Hub limits anonymous pulls by address"
		return fmt.Errorf("%w\n%s; run 'docker login', or set %s", err, limited, RegistryMirrorVariable)
	case errors.Is(err, download.ErrUnreachable):
		return fmt.Errorf("%w, or set %s", err, RegistryMirrorVariable)
	}
	return err
}

// findFirst asks each endpoint in turn, and retries them all if one has failed with a transient error.
func findFirst(ctx context.Context, files download.Downloader, endpoints []endpoint, arch string) (remoteImage, error) {
	var found remoteImage
	upstream := endpoints[len(endpoints)-1].reference.Context().RegistryStr()
	err := files.Retry(ctx, upstream, func(ctx context.Context) (failures error) {
		for i, each := range endpoints {
			image, err := each.find(ctx, arch)
			if err == nil {
				found = image
				found.fallbacks = endpoints[i+1:]
				return nil
			}
			failures = errors.Join(failures, redacted{err})
		}
		return failures
	})
	return found, err
}

// redacted keeps out of a message the signatures in the URLs that registries redirect to.
type redacted struct{ error }

func (c redacted) Error() string { return query.ReplaceAllString(c.error.Error(), "$1") }

func (c redacted) Unwrap() error { return c.error }

var query = regexp.MustCompile(`(://[^\s"?]*)\?[^\s"]*`)

// remoteImage has its manifest and its config in memory.
type remoteImage struct {
	image      v1.Image
	repository name.Repository
	authorized http.RoundTripper
	// fallbacks are the endpoints after the one that has the manifest.
	fallbacks []endpoint
}

func (e endpoint) find(ctx context.Context, arch string) (found remoteImage, err error) {
	ctx, cancel := context.WithTimeout(ctx, download.DocumentTimeout)
	defer cancel()
	found.repository = e.reference.Context()
	credentials, err := authn.Resolve(ctx, authn.DefaultKeychain, found.repository)
	if err != nil {
		// A credential helper that is missing or locked must not stand in the way of public images.
		credentials = authn.Anonymous
	}
	scopes := []string{found.repository.Scope(transport.PullScope)}
	// The library adds no retries of its own to a transport that is authorized already.
	found.authorized, err = transport.NewWithContext(ctx, found.repository.Registry, credentials, e, scopes)
	if err != nil {
		return found, err
	}
	found.image, err = resolve(ctx, e.reference, arch, found.authorized)
	if err != nil {
		return found, err
	}
	_, err = found.image.RawConfigFile()
	return found, err
}

func (r remoteImage) fetchLayers(ctx context.Context, files download.Downloader) (v1.Image, error) {
	manifest, err := r.image.Manifest()
	if err != nil {
		return nil, err
	}
	files.Authorized = r.authorized
	repo := r.repository
	blobs := fmt.Sprintf("%s://%s/v2/%s/blobs/", repo.Scheme(), repo.RegistryStr(), repo.RepositoryStr())
	local := cachedImage{Image: r.image, layers: map[v1.Hash]string{}}
	for _, layer := range manifest.Layers {
		local.layers[layer.Digest], err = files.File(ctx, blobs+layer.Digest.String(), layer.Digest.Hex)
		if err != nil {
			return nil, err
		}
	}
	return partial.CompressedToImage(local)
}

// resolve picks the image for arch. The library would return one that is in no index, whatever it is for.
func resolve(ctx context.Context, reference name.Reference, arch string, via http.RoundTripper) (v1.Image, error) {
	platform := remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch})
	found, err := remote.Get(reference, remote.WithContext(ctx), remote.WithTransport(via), platform)
	if err != nil {
		return nil, err
	}
	image, err := found.Image()
	if err != nil || found.MediaType.IsIndex() {
		return image, err
	}
	config, err := image.ConfigFile()
	if err == nil && config.Architecture != arch {
		err = fmt.Errorf("the image is published only for %s, not %s", config.Architecture, arch)
	}
	return image, err
}

// cachedImage is a remote image that reads its layers from local files.
type cachedImage struct {
	v1.Image
	layers map[v1.Hash]string
}

func (i cachedImage) LayerByDigest(digest v1.Hash) (partial.CompressedLayer, error) {
	layer, err := i.Image.LayerByDigest(digest)
	return cachedLayer{CompressedLayer: layer, path: i.layers[digest]}, err
}

type cachedLayer struct {
	partial.CompressedLayer
	path string
}

func (l cachedLayer) Compressed() (io.ReadCloser, error) { return os.Open(l.path) }
