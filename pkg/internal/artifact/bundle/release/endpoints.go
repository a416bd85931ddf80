package release

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
)

const dockerHub = "docker.io/"

// endpoint is a registry that may have an image.
type endpoint struct {
	reference name.Reference
	// prefix comes before "/v2/" in a mirror whose URL has a path.
	prefix string
}

// endpointsFor returns the registries to ask, in order. The engine's mirrors are only for Docker Hub.
func endpointsFor(ctx context.Context, imageName string) ([]endpoint, error) {
	if mirror := strings.TrimSuffix(os.Getenv(RegistryMirrorVariable), "/"); mirror != "" {
		reference, err := mirrored(mirror, imageName)
		if err != nil {
			return nil, fmt.Errorf("%s=%s is not a registry; write one like registry.example:5000, "+
				"and give its password to 'docker login'", RegistryMirrorVariable, withoutCredentials(mirror))
		}
		return []endpoint{{reference: reference}}, nil
	}
	var endpoints []endpoint
	if onHub, ok := strings.CutPrefix(imageName, dockerHub); ok {
		for _, mirror := range download.HubMirrors(ctx) {
			address, err := url.Parse(mirror)
			if err != nil {
				continue
			}
			if reference, err := mirrored(address.Scheme+"://"+address.Host, onHub); err == nil {
				endpoints = append(endpoints, endpoint{reference, strings.TrimSuffix(address.Path, "/")})
			}
		}
	}
	reference, err := name.ParseReference(imageName)
	return append(endpoints, endpoint{reference: reference}), err
}

func mirrored(mirror, imageName string) (name.Reference, error) {
	mirror, plain := strings.CutPrefix(mirror, "http://")
	var options []name.Option
	port := ":443"
	if plain {
		options = append(options, name.Insecure)
		port = ":80"
	}
	registry, below, _ := strings.Cut(strings.TrimPrefix(mirror, "https://")+"/"+imageName, "/")
	// With neither a dot nor a port, the host would be taken for an account on Docker Hub.
	if !strings.ContainsAny(registry, ".:") {
		registry += port
	}
	return name.ParseReference(registry+"/"+below, options...)
}

func (e endpoint) RoundTrip(request *http.Request) (*http.Response, error) {
	toRegistry := request.URL.Host == e.reference.Context().RegistryStr()
	if e.prefix != "" && toRegistry && strings.HasPrefix(request.URL.Path, "/v2/") {
		request = request.Clone(request.Context())
		request.URL.Path = e.prefix + request.URL.Path
	}
	return download.Transport.RoundTrip(request)
}
