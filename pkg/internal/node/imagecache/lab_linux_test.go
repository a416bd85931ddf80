package imagecache_test

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	hosts "github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	agent "github.com/kindlike/kindlike/images/agent/imagecache"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/imagecache"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// lab is the agent's cache between registries and containerd's own client, which reads the files that nodes get.
type lab struct {
	*testing.T
	dir   string
	cache atomic.Pointer[agent.Cache]
	// addresses are by host name. One that is missing is down.
	addresses sync.Map
}

func newLab(t *testing.T) (*lab, *registry) {
	log.SetOutput(t.Output())
	t.Cleanup(func() { log.SetOutput(os.Stderr) })
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
		t.Setenv(name, "")
	}
	l := &lab{T: t, dir: t.TempDir()}
	l.restart(1 << 20)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.cache.Load().ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	l.addresses.Store(imagecache.Hostname, server.Listener.Addr().String())
	return l, l.addRegistry("registry.test")
}

// restart leaves the cache only what it has on disk.
func (l *lab) restart(limit int64) {
	cache, err := agent.Open(l.dir, limit)
	check(l.T, err)
	cache.DialWith(l.dial)
	l.cache.Store(cache)
}

func (l *lab) addRegistry(name string) *registry {
	r := newRegistry(l.T, name)
	l.plugIn(r)
	return r
}

func (l *lab) plugIn(r *registry) { l.addresses.Store(r.name, r.server.Listener.Addr().String()) }

func (l *lab) unplug(r *registry) {
	l.addresses.Delete(r.name)
	r.server.CloseClientConnections()
}

func (l *lab) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	local, up := l.addresses.Load(strings.TrimPrefix(host, "storage."))
	if !up {
		return nil, errors.New("no route to " + host)
	}
	return (&net.Dialer{}).DialContext(ctx, network, local.(string))
}

// node reaches only the cache, unless it is direct.
type node struct {
	*lab
	dir, login string
	direct     bool
	// trusted stands in for the node's own store.
	trusted string
}

func (l *lab) nodeOf(cluster config.Cluster) node {
	n := node{lab: l, dir: l.TempDir()}
	cluster.ImageCache = true
	files, err := nodefiles.Registries(&cluster, n.dir)
	check(l.T, err)
	for _, file := range files {
		if file.Path == nodefiles.TrustedCAsPath {
			n.trusted = string(file.Data)
		} else if strings.HasPrefix(file.Path, n.dir) {
			check(l.T, errors.Join(os.MkdirAll(filepath.Dir(file.Path), 0o755), os.WriteFile(file.Path, file.Data, 0o644)))
		}
	}
	return n
}

func (l *lab) nodeTrusting(registries ...*registry) node {
	var cluster config.Cluster
	for _, r := range registries {
		cluster.TrustedCAs = append(cluster.TrustedCAs, r.ca)
	}
	return l.nodeOf(cluster)
}

func (n node) as(login string) node {
	n.login = login
	return n
}

func (n node) withDirectAccess() node {
	n.direct = true
	return n
}

func (n node) resolver() remotes.Resolver {
	options := hosts.HostOptions{HostDir: hosts.HostDirFromRoot(n.dir)}
	options.Credentials = func(string) (user, password string, _ error) {
		user, password, _ = strings.Cut(n.login, ":")
		return user, password, nil
	}
	options.UpdateClient = func(client *http.Client) error {
		transport := client.Transport.(*http.Transport)
		transport.DisableKeepAlives = true
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(n.trusted))
		transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			if !n.direct && address != imagecache.Address() {
				return nil, errors.New("the node has turned to " + address)
			}
			return n.dial(ctx, network, address)
		}
		return nil
	}
	return docker.NewResolver(docker.ResolverOptions{Hosts: hosts.ConfigureHosts(n.Context(), options)})
}

// pull returns the image's layers, joined by "+".
func (n node) pull(image string) (string, error) {
	_, described, err := n.resolver().Resolve(n.Context(), image)
	if err != nil {
		return "", err
	}
	text, err := n.fetch(image, described)
	if err != nil {
		return "", err
	}
	var manifest v1.Manifest
	err = json.Unmarshal([]byte(text), &manifest)
	layers := make([]string, len(manifest.Layers))
	for i := 0; i < len(layers) && err == nil; i++ {
		layers[i], err = n.fetch(image, manifest.Layers[i])
	}
	return strings.Join(layers, "+"), err
}

func (n node) open(image string, described v1.Descriptor) (io.ReadCloser, error) {
	fetcher, err := n.resolver().Fetcher(n.Context(), image)
	if err != nil {
		return nil, err
	}
	return fetcher.Fetch(n.Context(), described)
}

func (n node) fetch(image string, described v1.Descriptor) (string, error) {
	content, err := n.open(image, described)
	if err != nil {
		return "", err
	}
	defer content.Close()
	data, err := io.ReadAll(content)
	if err == nil && digest.FromBytes(data) != described.Digest {
		err = fmt.Errorf("got %.20q for %s", data, described.Digest)
	}
	return string(data), err
}

func layerOf(content string) v1.Descriptor {
	return v1.Descriptor{MediaType: v1.MediaTypeImageLayer, Digest: digest.FromString(content), Size: int64(len(content))}
}

func (n node) gets(image, want string) {
	n.Helper()
	if got, err := n.pull(image); err != nil || got != want {
		n.Fatalf("%s is %.40q (%v); want %.40q", image, got, err, want)
	}
}

func (n node) isRefused(image, because string) {
	n.Helper()
	if got, err := n.pull(image); err == nil || !strings.Contains(err.Error(), because) {
		n.Fatalf("%s is %.40q (%v); want an error with %q", image, got, err, because)
	}
}

func (l *lab) expectDownloads(r *registry, layer string, want int) {
	l.Helper()
	if got := r.downloadsOf(layer); got != want {
		l.Errorf("%s has sent %.20q %d times; want %d", r.name, layer, got, want)
	}
}
