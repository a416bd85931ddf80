//go:build linux

package imagecache

import (
	"context"
	"io"
	"log"
	"net/http"
	"time"
)

// maxManifestSize is the least that the distribution spec has a registry accept.
const maxManifestSize = 4 << 20

// resolve answers the request with which every pull begins: which manifest a name stands for.
func (c *Cache) resolve(w http.ResponseWriter, r *http.Request, p pull) error {
	ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
	defer cancel()
	var digest string
	down, err := trySources(p, func(u *upstream) (err error) {
		digest, err = c.resolveAt(ctx, u)
		if r.Context().Err() == nil {
			c.noteOutage(u.source, err)
		}
		return err
	})
	if err == nil {
		return c.serveStored(w, r, digest)
	}
	earlier, private := c.recall(p, down)
	switch {
	case earlier != "":
		log.Printf("%s:%s stays %s: %q", p.repository, p.reference, earlier, err)
		return c.serveStored(w, r, earlier)
	case private && p.login == anonymous:
		return errNeedsLogin
	}
	return err
}

// resolveAt keeps the source's verdict for when it is down, be that a digest or a refusal.
func (c *Cache) resolveAt(ctx context.Context, u *upstream) (digest string, err error) {
	digest, err = u.confirm(ctx)
	if err != nil {
		switch f := failureOf(err); {
		case f.denied():
			c.forget(u, func(n name) bool { return n.Login == u.login })
		case f.status == http.StatusNotFound:
			c.forget(u, u.supersedes)
		}
		return "", err
	}
	if digestPattern.MatchString(u.reference) {
		digest = u.reference
	}
	if digestPattern.MatchString(digest) && c.grantsOf(digest).cameFrom(u.source) {
		err = c.grant(digest, u)
	} else {
		// The tag may have moved, so the old answer must not outlast a download that fails.
		c.forget(u, u.supersedes)
		digest, err = c.downloadManifest(ctx, u)
	}
	if err != nil {
		return "", err
	}
	return digest, c.remember(u, name{u.reference, u.login, u.anchors, digest, time.Now()})
}

// downloadManifest needs no digest beforehand, since some registries give none.
func (c *Cache) downloadManifest(ctx context.Context, u *upstream) (digest string, err error) {
	response, err := u.request(ctx, http.MethodGet)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	content, err := c.begin(response.ContentLength)
	if err != nil {
		return "", err
	}
	defer content.close()
	if _, err := io.Copy(content, http.MaxBytesReader(nil, response.Body, maxManifestSize)); err != nil {
		return "", err
	}
	return content.digest(), content.commit(u, response.Header.Get("Content-Type"))
}

// outageMemory spares the layers of one pull the wait for a source that has just failed to resolve its name.
const outageMemory = time.Minute

type outage struct {
	at    time.Time
	cause error
}

func (c *Cache) noteOutage(s source, err error) {
	if err != nil && failureOf(err).down && !failureOf(err).rateLimited() {
		c.outages.Store(s, outage{time.Now(), err})
	} else {
		c.outages.Delete(s)
	}
}

func (c *Cache) recentOutage(s source) error {
	if last, found := c.outages.Load(s); found && time.Since(last.(outage).at) < outageMemory {
		return last.(outage).cause
	}
	return nil
}
