package imagecache_test

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"k8s.io/client-go/util/cert"
)

// registry lets anyone pull from repositories whose names begin with "public", and only its login from others.
// Like Docker Hub, it wants a token even so, and redirects to a storage server for blobs.
type registry struct {
	name, ca string
	server   *httptest.Server

	mu sync.Mutex
	// content is by "<repository>/<tag or digest>".
	content map[string][]byte
	login   string
	// basic has it take passwords in place of tokens, and noDigests leaves a header out, as some registries do.
	basic, noDigests bool
	// status, if set, is its answer to everything.
	status int
	// sent counts the downloads of each blob.
	sent map[string]int
	// sendBlob, if set, takes the place of the storage server.
	sendBlob func(w http.ResponseWriter, r *http.Request, content []byte)
}

const rightLogin = `puller:pa:ss "word"`

// keyPairs are slow to make. Each has a CA of its own.
var keyPairs = map[string]tls.Certificate{}

func newRegistry(t *testing.T, name string) *registry {
	if _, made := keyPairs[name]; !made {
		chain, key, err := cert.GenerateSelfSignedCertKey(name, nil, []string{"storage." + name})
		check(t, err)
		keyPairs[name], err = tls.X509KeyPair(chain, key)
		check(t, err)
	}
	r := &registry{name: name, login: rightLogin, content: map[string][]byte{}, sent: map[string]int{}}
	r.ca = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: keyPairs[name].Certificate[1]}))
	r.server = httptest.NewUnstartedServer(r)
	r.server.TLS = &tls.Config{Certificates: []tls.Certificate{keyPairs[name]}}
	r.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	r.server.StartTLS()
	t.Cleanup(r.server.Close)
	return r
}

func (r *registry) change(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *registry) downloadsOf(layer string) (count int) {
	r.change(func() { count = r.sent[digest.FromString(layer).String()] })
	return count
}

// push publishes an image of these layers, and returns its name.
func (r *registry) push(repository, tag string, layers ...string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	manifest := v1.Manifest{MediaType: v1.MediaTypeImageManifest}
	for _, layer := range layers {
		described := layerOf(layer)
		manifest.Layers = append(manifest.Layers, described)
		r.content[repository+"/"+described.Digest.String()] = []byte(layer)
	}
	data, _ := json.Marshal(manifest)
	r.content[repository+"/"+tag], r.content[repository+"/"+digest.FromBytes(data).String()] = data, data
	return r.name + "/" + repository + ":" + tag
}

var route = regexp.MustCompile(`^/v2/(.+)/(manifests|blobs)/([^/]+)$`)

func (r *registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if strings.HasPrefix(request.Host, "storage.") {
		r.serveStorage(w, request)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	user, password, given := request.BasicAuth()
	parts := route.FindStringSubmatch(request.URL.Path)
	switch {
	case r.status != 0:
		w.WriteHeader(r.status)
	case request.URL.Path == "/token" && request.Method == http.MethodGet && given && user+":"+password != r.login:
		w.WriteHeader(http.StatusUnauthorized)
	case request.URL.Path == "/token" && request.Method == http.MethodGet:
		fmt.Fprintf(w, `{"token": "%s-%t"}`, request.FormValue("scope"), given)
	case parts == nil:
		http.NotFound(w, request)
	case r.admits(w, request, parts[1]):
		r.serveContent(w, request, parts[2], parts[1]+"/"+parts[3])
	}
}

func (r *registry) admits(w http.ResponseWriter, request *http.Request, repository string) bool {
	user, password, _ := request.BasicAuth()
	public, token := strings.HasPrefix(repository, "public"), request.Header.Get("Authorization")
	scope := "repository:" + repository + ":pull"
	challenge := fmt.Sprintf(`Bearer realm="https://%s/token",service="lab",scope="%s"`, r.name, scope)
	admitted := token == "Bearer "+scope+"-true" || (public && token == "Bearer "+scope+"-false")
	if r.basic {
		admitted, challenge = public || user+":"+password == r.login, `Basic realm="lab"`
	} else if token != "" {
		challenge += `,error="insufficient_scope"`
	}
	if !admitted {
		w.Header().Set("WWW-Authenticate", challenge)
		w.WriteHeader(http.StatusUnauthorized)
	}
	return admitted
}

func (r *registry) serveContent(w http.ResponseWriter, request *http.Request, kind, key string) {
	switch content := r.content[key]; {
	case content == nil:
		http.NotFound(w, request)
	case kind == "blobs":
		http.Redirect(w, request, "https://storage."+r.name+"/"+key, http.StatusTemporaryRedirect)
	default:
		w.Header().Set("Content-Type", v1.MediaTypeImageManifest)
		if !r.noDigests {
			w.Header().Set("Docker-Content-Digest", digest.FromBytes(content).String())
		}
		http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(content))
	}
}

func (r *registry) serveStorage(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	content, send := r.content[request.URL.Path[1:]], r.sendBlob
	if request.Method == http.MethodGet {
		r.sent[digest.FromBytes(content).String()]++
	}
	r.mu.Unlock()
	switch {
	case request.Header.Get("Authorization") != "" && request.UserAgent() == "kindlike-image-cache":
		w.WriteHeader(http.StatusBadRequest)
	case send != nil:
		send(w, request, content)
	default:
		http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(content))
	}
}
