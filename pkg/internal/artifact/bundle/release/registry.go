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
		return fmt.Errorf("pulling %s: %w", b.Images[role], err)
	}
	return imagearchive.Save(b.Path(role.File()), b.Images[role], image)
}

func fetchRootFS(ctx context.Context, files download.Downloader, b *bundle.Bundle) error {
	image, err := pull(ctx, files, debianImage, b.Arch)
	if err != nil {
		return fmt.Errorf("pulling %s: %w", debianImage, err)
	}
	rootfs, err := os.Create(b.Path(bundle.RootFS))
	if err != nil {
		return err
	}
	return errors.Join(imagearchive.WriteRootFS(rootfs, image), rootfs.Close())
}

// pull returns an image whose layers are in the cache. They go through our own
// downloader, because the registry library cannot resume one in a later run.
func pull(ctx context.Context, files download.Downloader, imageName, arch string) (v1.Image, error) {
	places, err := locate(ctx, imageName)
	for err == nil {
		var found remoteImage
		if found, places, err = findFirst(ctx, files, places, arch); err != nil {
			break
		}
		image, err := found.fetchLayers(ctx, files)
		// A mirror may have the manifest and lack a layer.
		if err == nil || len(places) == 0 {
			return image, withRemedy(imageName, err)
		}
	}
	return nil, withRemedy(imageName, err)
}

func withRemedy(imageName string, err error) error {
	status, answered := errors.AsType[*download.StatusError](err)
	switch {
	case answered && status.Code == http.StatusTooManyRequests && strings.HasPrefix(imageName, dockerHub):
		return fmt.Errorf("%w\nDocker Hub limits anonymous pulls by address; run 'docker login', or set %s", err, RegistryMirrorVariable)
	case errors.Is(err, download.ErrUnreachable):
		return fmt.Errorf("%w, or set %s", err, RegistryMirrorVariable)
	}
	return err
}

// findFirst asks each place in turn, and all of them again if one may yet have the image. It returns the places after it.
func findFirst(ctx context.Context, files download.Downloader, places []place, arch string) (found remoteImage, rest []place, err error) {
	err = files.Retry(ctx, places[len(places)-1].reference.Context().RegistryStr(), func(ctx context.Context) error {
		var failures []error
		for i, each := range places {
			image, err := each.find(ctx, arch)
			if err == nil {
				found, rest = image, places[i+1:]
				return nil
			}
			failures = append(failures, concealed{err})
		}
		return errors.Join(failures...)
	})
	return found, rest, err
}

// concealed keeps out of a message the signatures in the URLs that registries redirect to.
type concealed struct{ error }

func (c concealed) Error() string { return query.ReplaceAllString(c.error.Error(), "$1") }

func (c concealed) Unwrap() error { return c.error }

var query = regexp.MustCompile(`(://[^\s"?]*)\?[^\s"]*`)

// remoteImage has its manifest and its config in memory.
type remoteImage struct {
	image      v1.Image
	repository name.Repository
	authorized http.RoundTripper
}

func (p place) find(ctx context.Context, arch string) (found remoteImage, err error) {
	ctx, cancel := context.WithTimeout(ctx, download.DocumentLimit)
	defer cancel()
	found.repository = p.reference.Context()
	credentials, err := authn.Resolve(ctx, authn.DefaultKeychain, found.repository)
	if err != nil {
		// A credential helper that is missing or locked must not stand in the way of public images.
		credentials = authn.Anonymous
	}
	scopes := []string{found.repository.Scope(transport.PullScope)}
	// The library adds no retries of its own to a transport that is authorized already.
	if found.authorized, err = transport.NewWithContext(ctx, found.repository.Registry, credentials, p, scopes); err != nil {
		return found, err
	}
	if found.image, err = resolve(p.reference, arch, remote.WithContext(ctx), remote.WithTransport(found.authorized)); err != nil {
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
	blobs := fmt.Sprintf("%s://%s/v2/%s/blobs/", r.repository.Scheme(), r.repository.RegistryStr(), r.repository.RepositoryStr())
	local := cachedImage{Image: r.image, layers: map[v1.Hash]string{}}
	for _, layer := range manifest.Layers {
		if local.layers[layer.Digest], err = files.File(ctx, blobs+layer.Digest.String(), layer.Digest.Hex); err != nil {
			return nil, err
		}
	}
	return partial.CompressedToImage(local)
}

// resolve picks the image for arch. The library would return one that is in no index, whatever it is for.
func resolve(reference name.Reference, arch string, options ...remote.Option) (v1.Image, error) {
	found, err := remote.Get(reference, append(options, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))...)
	if err != nil {
		return nil, err
	}
	image, err := found.Image()
	if err != nil || found.MediaType.IsIndex() {
		return image, err
	}
	config, err := image.ConfigFile()
	if err == nil && config.Architecture != arch {
		err = fmt.Errorf("it is published only for %s, not %s", config.Architecture, arch)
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
