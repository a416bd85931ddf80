// Package download fetches files into the cache by checksum, and resumes where it was cut off.
package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/cache"
	"github.com/kindlike/kindlike/pkg/internal/checksum"
	"github.com/kindlike/kindlike/pkg/internal/limit"
	"github.com/kindlike/kindlike/pkg/internal/progress"
)

const (
	// stallLimit ends a transfer that has gone silent, so that it can be resumed.
	stallLimit = time.Minute
	// fruitlessTries is how many attempts in a row may bring no new byte.
	fruitlessTries = 3
	retryPause     = 300 * time.Millisecond
	maxTextSize    = 1 << 20
)

// StatusError is an answer from a server that was reached.
type StatusError struct {
	URL  string
	Code int
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("%s answered %d %s", e.URL, e.Code, http.StatusText(e.Code))
}

// Downloader fetches through one HTTP client, and counts its bytes on one meter.
type Downloader struct {
	Client *http.Client
	Cache  cache.Cache
	Meter  *progress.Meter
}

// Text fetches a small document, such as a list of checksums. It is not cached, and one past 1 MiB is refused.
func (d Downloader) Text(ctx context.Context, url string) (text string, err error) {
	err = persist(ctx, url, func() (advanced bool, err error) {
		text, err = d.TextOnce(ctx, url)
		return false, err
	})
	return text, err
}

// TextOnce is Text with no second try.
func (d Downloader) TextOnce(ctx context.Context, url string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	response, err := d.get(ctx, url, 0)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxTextSize+1))
	if len(text) > maxTextSize {
		tooLong := limit.ExceededBytes(maxTextSize, "of text", "check that any mirror or proxy serves the right file there")
		return "", fmt.Errorf("%s %w", Shown(url), tooLong)
	}
	return string(text), err
}

// File returns the path of a cached file with the given SHA-256, fetching it from url if need be.
func (d Downloader) File(ctx context.Context, url, sha256 string) (string, error) {
	return d.Cache.Resume(ctx, "downloads/"+sha256, func(partial string) error {
		resumed := sizeOf(partial) > 0
		got, err := d.complete(ctx, url, partial)
		if err == nil && got != sha256 && resumed {
			// The earlier part may be the damaged one, after a crash.
			if err = os.Remove(partial); err == nil {
				got, err = d.complete(ctx, url, partial)
			}
		}
		if err == nil && got != sha256 {
			return errors.Join(fmt.Errorf("%s has the SHA-256 checksum %s, but %s was published; "+
				"the file was discarded, so try again, and check any proxy or mirror on the way", Shown(url), got, sha256), os.Remove(partial))
		}
		return err
	})
}

// complete appends to partial until it is whole, and returns its checksum.
func (d Downloader) complete(ctx context.Context, url, partial string) (string, error) {
	best := sizeOf(partial)
	if err := persist(ctx, url, func() (advanced bool, err error) {
		err = d.appendRest(ctx, url, partial)
		advanced, best = sizeOf(partial) > best, max(best, sizeOf(partial))
		return advanced, err
	}); err != nil {
		return "", err
	}
	return checksum.OfFile(partial)
}

// persist calls try until it succeeds, is refused, or gets nowhere several times in a row.
func persist(ctx context.Context, url string, try func() (advanced bool, err error)) error {
	for fruitless := 0; ; {
		advanced, err := try()
		_, pastLimit := errors.AsType[*limit.Error](err)
		if status, ok := errors.AsType[*StatusError](err); err == nil || pastLimit || (ok && status.Code < 500) {
			return err
		}
		if fruitless++; advanced {
			fruitless = 0
		}
		if fruitless == fruitlessTries {
			return explain(Shown(url), err)
		}
		select {
		case <-time.After(retryPause * time.Duration(fruitless)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// explain tells a server that was never reached from a transfer that ended early.
func explain(url string, err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "dial" || op.Op == "proxyconnect") {
		return fmt.Errorf("%s cannot be reached: %w; check the network and HTTPS_PROXY, and run the command again", url, op)
	}
	return fmt.Errorf("the download of %s broke off: %w; run the command again to resume it", url, err)
}

func (d Downloader) appendRest(ctx context.Context, url, partial string) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(stallLimit, func() { cancel(fmt.Errorf("nothing arrived for %v", stallLimit)) })
	defer watchdog.Stop()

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
		mode, have = os.O_TRUNC, 0
	}
	file, err := os.OpenFile(partial, os.O_CREATE|os.O_WRONLY|mode, 0o644)
	if err != nil {
		return err
	}
	total := have + max(response.ContentLength, 0)
	d.Meter.AddBytes(have, total)
	copied, err := io.Copy(io.MultiWriter(file, d.Meter, resetter{watchdog}), response.Body)
	if err != nil {
		d.Meter.AddBytes(-have-copied, -total) // The next attempt counts them again.
	}
	return errors.Join(err, file.Close())
}

func (d Downloader) get(ctx context.Context, url string, offset int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, Conceal(err)
	}
	// Checksums and offsets are of the file as stored.
	request.Header.Set("Accept-Encoding", "identity")
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := d.Client.Do(request)
	if err != nil {
		return nil, Conceal(err)
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		_ = response.Body.Close()
		return nil, &StatusError{URL: Shown(url), Code: response.StatusCode}
	}
	return response, nil
}

// resetter holds a watchdog back for as long as data flows.
type resetter struct{ watchdog *time.Timer }

func (r resetter) Write(p []byte) (int, error) {
	r.watchdog.Reset(stallLimit)
	return len(p), nil
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
