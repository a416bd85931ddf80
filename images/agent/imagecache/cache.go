//go:build linux

package imagecache

import (
	"cmp"
	"context"
	"log"
	"net"
	"net/http"
	"sync"
	"time"
)

// answerTimeout leaves time for an earlier answer within the 30 s that containerd waits for one.
const answerTimeout = 20 * time.Second

// Cache is the handler of containerd's requests.
type Cache struct {
	*store
	trusts trusts

	// downloadsMu comes before the store's lock.
	downloadsMu sync.Mutex
	downloads   map[downloadKey]*download
	// outages say when each source last failed to resolve a name, and how.
	outages sync.Map
}

// Open returns a cache that keeps up to limit bytes of content in dir.
func Open(dir string, limit int64) (*Cache, error) {
	content, err := openStore(dir, limit)
	c := &Cache{store: content, downloads: map[downloadKey]*download{}}
	c.trusts.known = map[string]*trust{}
	c.DialWith((&net.Dialer{Timeout: connectTimeout}).DialContext)
	return c, err
}

// DialWith replaces how registries are reached. It must come before the first request.
func (c *Cache) DialWith(dial func(ctx context.Context, network, address string) (net.Conn, error)) {
	c.trusts.dial = dial
}

func (c *Cache) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p, err := c.parse(r)
	switch {
	case err != nil:
	case r.Method == http.MethodHead || !digestPattern.MatchString(p.reference):
		err = c.resolve(w, r, p)
	default:
		err = c.fetch(w, r, p)
	}
	if err == nil {
		return
	}
	refusal := failureOf(err)
	if refusal != errNeedsLogin {
		log.Printf("refused %q of %q: %q", r.URL.Path, r.URL.Query().Get("ns"), refusal.reason)
	}
	refusal.send(w)
}

// trySources stops at the first that succeeds. If none does, it returns those that are down.
func trySources(p pull, try func(*upstream) error) (down []source, err error) {
	for _, each := range p.sources {
		failed := try(&upstream{pull: p, source: each})
		if failed == nil {
			return nil, nil
		}
		f := failureOf(failed)
		if f.down {
			down = append(down, each)
		}
		// Credentials may also lift a rate limit.
		if p.login == anonymous && (f.denied() || f.rateLimited()) {
			return down, errNeedsLogin
		}
		err = cmp.Or(err, failed)
	}
	return down, err
}

// serveStored fails, with nothing sent, if the content has been evicted.
func (c *Cache) serveStored(w http.ResponseWriter, r *http.Request, digest string) error {
	file, err := c.open(digest)
	if err != nil {
		return err
	}
	defer file.Close()
	describe(w, digest, c.grantsOf(digest).MediaType)
	http.ServeContent(w, r, "", time.Time{}, file)
	return nil
}

func describe(w http.ResponseWriter, digest, mediaType string) {
	w.Header().Set("Docker-Content-Digest", digest)
	w.Header().Set("Content-Type", cmp.Or(mediaType, "application/octet-stream"))
}
