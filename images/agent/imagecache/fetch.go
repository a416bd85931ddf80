//go:build linux

package imagecache

import (
	"context"
	"net/http"
)

// fetch answers a request for content by its digest.
func (c *Cache) fetch(w http.ResponseWriter, r *http.Request, p pull) error {
	stored := c.grantsOf(p.reference)
	if stored.allow(p.login) && c.serveStored(w, r, p.reference) == nil {
		return nil
	}
	// Whatever broke the first try, such as a full disk, might break every other.
	if resumed := r.Header.Get("Range"); resumed != "" && resumed != "bytes=0-" {
		return declined("a download that broke off is resumed from the registry")
	}
	ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
	defer cancel()
	down, err := trySources(p, func(u *upstream) error {
		underWay, err := c.obtain(ctx, u)
		if err != nil {
			return err
		}
		return c.deliver(w, r, u, underWay)
	})
	if len(down) > 0 && p.login == anonymous && len(stored.Logins) > 0 {
		return errNeedsLogin
	}
	return err
}

// obtain succeeds once the source has agreed that the pull may have the content. The download is nil if it is stored.
func (c *Cache) obtain(ctx context.Context, u *upstream) (*download, error) {
	for {
		if err := c.recentOutage(u.source); err != nil {
			return nil, err
		}
		d, own := c.joinDownload(u)
		var err error
		if d != nil {
			err = d.awaitStart(ctx)
		}
		switch {
		case own, err != nil && ctx.Err() != nil:
			return d, err
		case err == nil:
			// What another pull was allowed says nothing of this one. Nor does what it was refused: hence the loop.
			_, err = u.confirm(ctx)
			return d, err
		}
	}
}

// deliver fails only before it has sent anything. Later it cuts the connection, and containerd resumes elsewhere.
func (c *Cache) deliver(w http.ResponseWriter, r *http.Request, u *upstream, d *download) error {
	grant := func() error { return c.grant(u.reference, u) }
	if d != nil {
		if file := d.openPartial(); file != nil {
			defer file.Close()
			describe(w, u.reference, d.mediaType)
			if d.follow(r.Context(), w, file, grant) != nil {
				panic(http.ErrAbortHandler)
			}
			return nil
		}
	}
	if err := grant(); err != nil {
		return err
	}
	if !c.grantsOf(u.reference).allow(u.login) {
		return declined("the content from %s could not be kept", u.source)
	}
	return c.serveStored(w, r, u.reference)
}
