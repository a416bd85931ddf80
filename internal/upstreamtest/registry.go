package upstreamtest

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

type manifest struct {
	v1.Descriptor
	raw []byte
}

// must is for work in memory, which fails only if the test is wrong.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// PublishImage publishes an image by itself, as "docker push" does. name is <repository>:<tag>.
func (u *Upstream) PublishImage(name string, image v1.Image) {
	u.put("/blobs/"+must(image.ConfigName()).String(), must(image.RawConfigFile()))
	for _, layer := range must(image.Layers()) {
		content := must(layer.Compressed())
		u.put("/blobs/"+must(layer.Digest()).String(), must(io.ReadAll(content)))
		_ = content.Close()
	}
	u.putManifest(name, must(partial.Descriptor(image)), must(image.RawManifest()))
}

// PublishIndex publishes an image among those of other platforms. One of Docker Hub's is in an OCI index, with an
// attestation after each image (moby/buildkit docs/attestations/attestation-storage.md, 1098db5), and arm64 has a
// variant. Others are in Docker's older kind of list.
func (u *Upstream) PublishIndex(name, arch string, image v1.Image) {
	const reference = "vnd.docker.reference."
	onHub := strings.HasPrefix(name, "docker.io/")
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	if onHub {
		index = mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	}
	add := func(image v1.Image, descriptor v1.Descriptor) {
		u.PublishImage(name, image)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: descriptor})
	}
	for _, platform := range []v1.Platform{
		{OS: "windows", Architecture: "amd64", OSVersion: "10.0.17763.1"}, {OS: "linux", Architecture: "386"},
		{OS: "linux", Architecture: "arm", Variant: "v7"},
		{OS: "linux", Architecture: "amd64"}, {OS: "linux", Architecture: "arm64"},
	} {
		each := image
		if platform.OS != "linux" || platform.Architecture != arch {
			each = must(mutate.AppendLayers(empty.Image, static.NewLayer([]byte(platform.String()), types.DockerLayer)))
		}
		if onHub && platform.Architecture == "arm64" {
			platform.Variant = "v8"
		}
		add(each, v1.Descriptor{Platform: &platform})
		if onHub {
			subject := must(each.Digest()).String()
			statement := fmt.Appendf(nil, `{"subject": [{"name": %q}]}`, subject)
			layer := static.NewLayer(statement, "application/vnd.in-toto+json")
			add(must(mutate.AppendLayers(mutate.MediaType(empty.Image, types.OCIManifestSchema1), layer)), v1.Descriptor{
				Platform:    &v1.Platform{OS: "unknown", Architecture: "unknown"},
				Annotations: map[string]string{reference + "type": "attestation-manifest", reference + "digest": subject},
			})
		}
	}
	u.putManifest(name, must(partial.Descriptor(index)), must(index.RawManifest()))
}

func (u *Upstream) putManifest(name string, descriptor *v1.Descriptor, raw []byte) {
	u.mu.Lock()
	defer u.mu.Unlock()
	repository, _, _ := strings.Cut(name, ":")
	u.manifests[name] = manifest{*descriptor, raw}
	u.manifests[repository+":"+descriptor.Digest.String()] = manifest{*descriptor, raw}
}

var registryPath = regexp.MustCompile(`^/v2/(.+)/(manifests|blobs)/([^/]+)$`)

// serveRegistry looks for repositories under a prefix.
func (u *Upstream) serveRegistry(w http.ResponseWriter, r *http.Request, prefix string) {
	parts := registryPath.FindStringSubmatch(r.URL.Path)
	if parts == nil {
		return // This is the ping.
	}
	if parts[2] == "blobs" {
		u.redirect(w, r, "/blobs/"+parts[3], http.StatusTemporaryRedirect)
		return
	}
	u.mu.Lock()
	found, ok := u.manifests[prefix+parts[1]+":"+parts[3]]
	u.mu.Unlock()
	if !ok || !strings.Contains(strings.Join(r.Header.Values("Accept"), ","), string(found.MediaType)) {
		refuse(w, http.StatusNotFound, "MANIFEST_UNKNOWN")
		return
	}
	w.Header().Set("Content-Type", string(found.MediaType))
	w.Header().Set("Content-Length", strconv.Itoa(len(found.raw)))
	w.Header().Set("Docker-Content-Digest", found.Digest.String())
	_, _ = w.Write(found.raw)
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	message := strings.ToLower(strings.ReplaceAll(code, "_", " "))
	_, _ = fmt.Fprintf(w, `{"errors": [{"code": %q, "message": %q}]}`, code, message)
}

// hasToken asks even anonymous clients for a token, which is good for one repository, as Docker Hub and ghcr.io do.
// The clients' side is in go-containerregistry's pkg/v1/remote/transport/bearer.go, v0.22.1.
func hasToken(w http.ResponseWriter, r *http.Request, authURL string) bool {
	challenge := `Bearer realm="` + authURL + `/token",service="registry"`
	if parts := registryPath.FindStringSubmatch(r.URL.Path); parts != nil {
		scope := "repository:" + parts[1] + ":pull"
		if slices.Contains(strings.Split(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), "+"), scope) {
			return true
		}
		challenge += `,scope="` + scope + `"`
	}
	w.Header().Set("Docker-Distribution-API-Version", "registry/2.0")
	w.Header().Set("WWW-Authenticate", challenge)
	refuse(w, http.StatusUnauthorized, "UNAUTHORIZED")
	return false
}

func serveToken(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(w, `{"token": %q, "expires_in": 300}`, "anonymous+"+strings.Join(r.URL.Query()["scope"], "+"))
}
