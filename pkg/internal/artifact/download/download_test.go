package download

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/internal/upstreamtest"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

var (
	content = bytes.Repeat([]byte("0123456789"), 1000)
	sum     = fmt.Sprintf("%x", sha256.Sum256(content))
)

func serveWhole(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

// cutOff lets a few bytes of each answer through, and then drops the connection.
type cutOff struct{ http.ResponseWriter }

func (c cutOff) Write(p []byte) (int, error) {
	const allowed = 1500
	n, err := c.ResponseWriter.Write(p[:min(len(p), allowed)])
	if len(p) > allowed {
		_ = http.NewResponseController(c.ResponseWriter).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func newDownloader(t *testing.T, leftOver []byte, handler http.HandlerFunc) (ctx context.Context, d Downloader) {
	d = Downloader{Cache: cache.Cache{Dir: t.TempDir()}, Meter: &progress.Meter{}}
	partial := d.Cache.Path("downloads/" + sum + ".partial")
	if err := os.MkdirAll(filepath.Dir(partial), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(partial, leftOver, 0o644); err != nil {
		t.Fatal(err)
	}
	return through(t, upstreamtest.Internet(t, handler), Route{}), d
}

func TestFileArrivesWhole(t *testing.T) {
	noRanges := func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) }
	for name, test := range map[string]struct {
		leftOver []byte
		handler  http.HandlerFunc
	}{
		"in one go":                     {nil, serveWhole},
		"over a line that keeps ending": {nil, func(w http.ResponseWriter, r *http.Request) { serveWhole(cutOff{w}, r) }},
		"from a server without ranges":  {content[:100], noRanges},
		"when all of it was there":      {content, serveWhole},
		"when what was there is wrong":  {[]byte("rubbish"), serveWhole},
		"asking only for the rest": {content[:100], func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Range") != "bytes=100-" {
				w.WriteHeader(http.StatusBadRequest)
			}
			serveWhole(w, r)
		}},
	} {
		inBubble(t, name, func(t *testing.T) {
			ctx, d := newDownloader(t, test.leftOver, test.handler)
			path, err := d.File(ctx, fileURL, sum)
			if got, _ := os.ReadFile(path); err != nil || !bytes.Equal(got, content) {
				t.Errorf("got %d bytes, %v", len(got), err)
			}
		})
	}
}

func TestFailuresLeaveNoEntry(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"404 Not Found": http.NotFound,
		"was published": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("other")) },
		"broke off":     func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		inBubble(t, want, func(t *testing.T) {
			ctx, d := newDownloader(t, nil, handler)
			_, err := d.File(ctx, fileURL, sum)
			if err == nil || !strings.Contains(err.Error(), want) || d.Cache.Has("downloads/"+sum) {
				t.Errorf("want %q and no entry; got %v", want, err)
			}
		})
	}
}

func TestTextIsWholeOrRefused(t *testing.T) {
	for _, size := range []int{maxTextSize, maxTextSize + 1} {
		var requests atomic.Int32
		ctx, d := newDownloader(t, nil, func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			_, _ = w.Write(make([]byte, size))
		})
		text, err := d.Text(ctx, fileURL)
		whole := err == nil && len(text) == size
		refused := text == "" && strings.Contains(fmt.Sprint(err), "more than 1 MiB of text, which is the limit")
		if whole != (size == maxTextSize) || whole == refused || requests.Load() != 1 {
			t.Errorf("of %d bytes, got %d and %v in %d requests", size, len(text), err, requests.Load())
		}
	}
}

func TestErrorsLeaveOutAURLsCredentials(t *testing.T) {
	for _, handler := range []http.HandlerFunc{
		http.NotFound,
		func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("other")) },
		reset,
		answer(http.StatusBadGateway, ""),
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, d := newDownloader(t, nil, handler)
			_, err := d.File(ctx, strings.Replace(fileURL, "//", "//secret:secret@", 1)+"?token=secret", sum)
			if got := fmt.Sprint(err); !strings.Contains(got, fileURL) || strings.Contains(got, "secret") {
				t.Errorf("got %s", got)
			}
		})
	}
}

func TestRunsThatShareTheCacheDownloadOnce(t *testing.T) {
	var requests atomic.Int32
	ctx, d := newDownloader(t, nil, func(w http.ResponseWriter, r *http.Request) { requests.Add(1); serveWhole(w, r) })
	var runs sync.WaitGroup
	for range 8 {
		runs.Go(func() {
			if _, err := d.File(ctx, fileURL, sum); err != nil {
				t.Error(err)
			}
		})
	}
	runs.Wait()
	if requests.Load() != 1 {
		t.Errorf("%d requests", requests.Load())
	}
}
