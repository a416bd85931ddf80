//go:build linux

package imagecache

import (
	"context"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"
)

// stallTimeout ends a download that has gone silent.
const stallTimeout = time.Minute

type downloadKey struct {
	source source
	digest string
}

// download is one transfer from a source, which all the pulls that want it follow. It outlives them.
type download struct {
	// started is closed once the source has answered. The fields beside it do not change after that.
	started         chan struct{}
	refusal         error
	path, mediaType string
	length          int64

	mu       sync.Mutex
	progress progress
}

type progress struct {
	written int64
	done    bool
	err     error
	// changed is closed when there is a later progress.
	changed chan struct{}
}

// joinDownload returns the download under way, or starts one as the pull's own. It is nil if the content is stored.
func (c *Cache) joinDownload(u *upstream) (d *download, own bool) {
	key := downloadKey{u.source, u.reference}
	c.downloadsMu.Lock()
	defer c.downloadsMu.Unlock()
	if d = c.downloads[key]; d != nil || c.grantsOf(u.reference).cameFrom(u.source) {
		return d, false
	}
	d = &download{started: make(chan struct{}), progress: progress{changed: make(chan struct{})}}
	c.downloads[key] = d
	go d.run(c.store, new(*u), func() {
		c.downloadsMu.Lock()
		defer c.downloadsMu.Unlock()
		delete(c.downloads, key)
	})
	return d, true
}

// run calls leave before it tells of its end, so that a pull which tries again starts a new download.
func (d *download) run(s *store, u *upstream, leave func()) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	watchdog := time.AfterFunc(answerTimeout, cancel)
	defer watchdog.Stop()
	var content *partial
	response, err := u.request(ctx, http.MethodGet)
	if err == nil {
		defer response.Body.Close()
		content, err = s.begin(response.ContentLength)
	}
	if err != nil {
		leave()
		d.refusal = err
		close(d.started)
		return
	}
	defer content.close()
	d.path, d.mediaType, d.length = content.file.Name(), response.Header.Get("Content-Type"), response.ContentLength
	close(d.started)

	watchdog.Reset(stallTimeout)
	_, err = io.Copy(writerFunc(func(data []byte) (int, error) {
		watchdog.Reset(stallTimeout)
		n, err := content.Write(data)
		d.publish(progress{written: content.size})
		return n, err
	}), response.Body)
	if err == nil {
		err = content.commit(u, d.mediaType)
	}
	if err != nil {
		log.Printf("the download of %s from %s failed: %v", u.reference, u.source, err)
	}
	leave()
	d.publish(progress{written: content.size, done: true, err: err})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func (d *download) publish(next progress) {
	d.mu.Lock()
	defer d.mu.Unlock()
	close(d.progress.changed)
	next.changed = make(chan struct{})
	d.progress = next
}

func (d *download) current() progress {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.progress
}

func (d *download) awaitStart(ctx context.Context) error {
	select {
	case <-d.started:
		return d.refusal
	case <-ctx.Done():
		return &failure{status: http.StatusBadGateway, reason: "the registry does not answer", down: true}
	}
}

// openPartial returns nil if the download is over, since its file is then gone.
func (d *download) openPartial() *os.File {
	file, _ := os.Open(d.path)
	return file
}

// follow sends the content as it arrives. The last byte waits until the content is verified, and verified has run.
func (d *download) follow(ctx context.Context, w http.ResponseWriter, file io.Reader, verified func() error) error {
	if d.length >= 0 {
		w.Header().Set("Content-Length", strconv.FormatInt(d.length, 10))
	}
	for sent := int64(0); ; {
		now := d.current()
		if now.err != nil {
			return now.err
		}
		if now.done {
			if err := verified(); err != nil {
				return err
			}
			_, err := io.Copy(w, file)
			return err
		}
		n, err := io.CopyN(w, file, max(now.written-1-sent, 0))
		if err == nil {
			err = http.NewResponseController(w).Flush()
		}
		if err != nil {
			return err
		}
		sent += n
		select {
		case <-now.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
