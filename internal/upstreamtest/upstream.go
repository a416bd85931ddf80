// Package upstreamtest stands in, for tests, for the servers that publish Kubernetes and its parts.
// Their layout is written out here, apart from the product's, so that a slip in either shows.
package upstreamtest

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Upstream serves files as /<host>/<path>, and is a registry. It redirects to a second server for files and blobs,
// as GitHub's releases and Docker Hub do, and registry.k8s.io (cmd/archeio/internal/app/handlers.go, 093d55a).
type Upstream struct {
	// StorageURL is where [Upstream.ServeStorage] answers.
	StorageURL string

	mu        sync.Mutex
	files     map[string][]byte
	manifests map[string]manifest
	tamper    Tamper
}

// Tamper may answer for a file or a blob in its stead, and then returns true.
type Tamper func(w http.ResponseWriter, r *http.Request, content []byte) bool

// New returns an upstream that has published nothing.
func New() *Upstream {
	return &Upstream{files: map[string][]byte{}, manifests: map[string]manifest{}}
}

// SetTamper replaces the tamper, which may be nil.
func (u *Upstream) SetTamper(tamper Tamper) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.tamper = tamper
}

// File returns what is published at /<host>/<path>, or nil.
func (u *Upstream) File(path string) []byte {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.files[path]
}

func (u *Upstream) put(path string, content []byte) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.files[path] = content
}

// Signature is in the query of each redirect. Like a real one, it is a secret.
const Signature = "s1gned"

func (u *Upstream) redirect(w http.ResponseWriter, r *http.Request, path string, status int) {
	http.Redirect(w, r, u.StorageURL+path+"?signature="+Signature, status)
}

// ServeHTTP answers as a mirror of all the hosts would.
func (u *Upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.URL.Path == "/token":
		serveToken(w, r)
	case strings.HasPrefix(r.URL.Path, "/v2/"):
		if hasToken(w, r, "http://"+r.Host) {
			u.serveRegistry(w, r, "")
		}
	default:
		u.serveFile(w, r, r.URL.Path)
	}
}

// ByHost answers under the hosts' own names, for use with [Internet]. It sets StorageURL.
func (u *Upstream) ByHost() http.Handler {
	u.StorageURL = "https://storage.example"
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.Host {
		case "storage.example":
			u.ServeStorage(w, r)
		case "auth.docker.io":
			serveToken(w, r)
		case "index.docker.io":
			if hasToken(w, r, "https://auth.docker.io") {
				u.serveRegistry(w, r, "docker.io/")
			}
		case "registry.k8s.io":
			// It asks for no token, and redirects for manifests too.
			if strings.Contains(r.URL.Path, "/manifests/") {
				http.Redirect(w, r, "https://backend.example"+r.URL.Path, http.StatusTemporaryRedirect)
				return
			}
			u.serveRegistry(w, r, "registry.k8s.io/")
		case "backend.example":
			u.serveRegistry(w, r, "registry.k8s.io/")
		default:
			u.serveFile(w, r, "/"+r.Host+r.URL.Path)
		}
	})
}

func (u *Upstream) serveFile(w http.ResponseWriter, r *http.Request, path string) {
	if u.File(path) == nil {
		http.NotFound(w, r)
		return
	}
	u.redirect(w, r, path, http.StatusFound)
}

// ServeStorage answers as an object store does: it knows ranges, and refuses a token beside a signature.
func (u *Upstream) ServeStorage(w http.ResponseWriter, r *http.Request) {
	u.mu.Lock()
	content, tamper := u.files[r.URL.Path], u.tamper
	u.mu.Unlock()
	switch {
	case r.Header.Get("Authorization") != "":
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, "<Error><Code>InvalidArgument</Code></Error>")
	case content == nil || r.URL.Query().Get("signature") != Signature:
		w.WriteHeader(http.StatusForbidden)
	case tamper == nil || !tamper(w, r, content):
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}
}
