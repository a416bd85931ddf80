// Package download makes all of kindlike's requests to the internet, through the user's or the engine's proxy,
// with timeouts and retries. It fetches files into the cache by checksum, and resumes an interrupted download.
package download

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/input/checksum"
	"github.com/kindlike/kindlike/pkg/internal/input/limit"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

const (
	maxTextSize = 1 << 20
	// DocumentTimeout bounds one try at a small document, however steadily it trickles.
	DocumentTimeout = 2 * time.Minute
)

// Downloader fetches along the route of the context that it is given. Only File needs the cache and the meter.
type Downloader struct {
	Cache        cache.Cache
	Meter        *progress.Meter
	Connectivity Connectivity
	// Authorized, if set, is [Transport] with a registry's credentials.
	Authorized http.RoundTripper
}

// Read passes a document to read, and starts again after a transient failure.
func (d Downloader) Read(ctx context.Context, url string, read func(io.Reader) error) error {
	return d.Retry(ctx, Shown(url), func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, DocumentTimeout)
		defer cancel()
		response, err := d.get(ctx, url, 0)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return read(response.Body)
	})
}

// Text fetches a small document, such as a list of checksums. It is not cached, and one past 1 MiB is refused.
func (d Downloader) Text(ctx context.Context, url string) (string, error) {
	var text []byte
	if err := d.Read(ctx, url, func(body io.Reader) (err error) {
		text, err = io.ReadAll(io.LimitReader(body, maxTextSize+1))
		return err
	}); err != nil {
		return "", err
	}
	if len(text) > maxTextSize {
		tooLong := limit.ExceededBytes(maxTextSize, "of text", "check that any mirror or proxy serves the right file there")
		return "", fmt.Errorf("%s %w", Shown(url), tooLong)
	}
	return string(text), nil
}

// File returns the path of a cached file with the given SHA-256, fetching it from url if need be.
func (d Downloader) File(ctx context.Context, url, sha256 string) (string, error) {
	return d.Cache.Resume(ctx, "downloads/"+sha256, func(partial string) error {
		resumed := sizeOf(partial) > 0
		got, err := d.complete(ctx, url, partial)
		// The part that was there before may be the damaged one, after a crash.
		if err == nil && got != sha256 && resumed && os.Remove(partial) == nil {
			got, err = d.complete(ctx, url, partial)
		}
		if err != nil || got == sha256 {
			return err
		}
		const remedy = "the file was discarded, so try again, and check any proxy or mirror on the way"
		err = fmt.Errorf("%s has the SHA-256 checksum %s, but %s was published; %s", Shown(url), got, sha256, remedy)
		return errors.Join(err, os.Remove(partial))
	})
}

// complete appends to partial until it is whole, and returns its checksum.
func (d Downloader) complete(ctx context.Context, url, partial string) (string, error) {
	best := sizeOf(partial)
	tries := d.newBackoff(Shown(url))
	if err := tries.run(ctx, func(ctx context.Context) error {
		err := d.appendRest(ctx, url, partial)
		if size := sizeOf(partial); size > best {
			best = size
			tries.reset()
		}
		return err
	}); err != nil {
		return "", err
	}
	return checksum.OfFile(partial)
}

func (d Downloader) appendRest(ctx context.Context, url, partial string) error {
	have := sizeOf(partial)
	response, err := d.get(ctx, url, have)
	if status, ok := errors.AsType[*StatusError](err); ok && status.Code == http.StatusRequestedRangeNotSatisfiable {
		return nil // The file is whole already.
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()

	mode := os.O_APPEND
	if response.StatusCode != http.StatusPartialContent {
		mode = os.O_TRUNC
		have = 0
	}
	file, err := os.OpenFile(partial, os.O_CREATE|os.O_WRONLY|mode, 0o644)
	if err != nil {
		return err
	}
	total := have + max(response.ContentLength, 0)
	d.Meter.AddBytes(have, total)
	copied, err := io.Copy(io.MultiWriter(file, d.Meter), response.Body)
	if err != nil {
		d.Meter.AddBytes(-have-copied, -total) // The next attempt counts them again.
	}
	return errors.Join(err, file.Close())
}

func (d Downloader) get(ctx context.Context, url string, offset int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, redact(err)
	}
	// Checksums and offsets are of the file as stored.
	request.Header.Set("Accept-Encoding", "identity")
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	client := http.Client{Transport: cmp.Or(d.Authorized, Transport), CheckRedirect: withoutReferer}
	response, err := client.Do(request)
	if err != nil {
		return nil, redact(err)
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		_ = response.Body.Close()
		return nil, &StatusError{URL: Shown(url), Code: response.StatusCode}
	}
	return response, nil
}

// withoutReferer keeps a URL's query from the server that it redirects to.
func withoutReferer(next *http.Request, earlier []*http.Request) error {
	const most = 10
	if len(earlier) >= most {
		return fmt.Errorf("stopped after %d redirects", most)
	}
	next.Header.Del("Referer")
	return nil
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
