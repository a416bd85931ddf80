package download

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

const (
	// firstPause doubles with each try that brings no new byte, so that maxTries span half a minute.
	firstPause = 250 * time.Millisecond
	maxTries   = 8
	// maxWait bounds such tries together with their pauses, whatever a server asks for.
	maxWait = 3 * time.Minute
	// The user is told of a pause of notablePause or more.
	notablePause = 4 * time.Second

	// A server that has never been reached gets less, because the machine may be offline.
	maxTriesUnreached, maxWaitUnreached = 4, 7 * time.Second

	connectTimeout = 30 * time.Second
	// A probe's second try outlasts the five seconds that a resolver waits for a dead name server.
	firstProbeTimeout, laterProbeTimeout = 2 * time.Second, 6 * time.Second
)

// Connectivity is what is known about the network. It decides how long to retry a server that cannot be reached.
type Connectivity int

const (
	// Unknown tries for a few seconds, but waits for a connection that is slow to open.
	Unknown Connectivity = iota
	// Probing is for a caller that has a fallback. It gives up within seconds, even if packets are dropped.
	Probing
	// Online is for when another server has just answered. It takes a failure for an outage, and waits that out.
	Online
)

// StatusError is an answer from a server that was reached.
type StatusError struct {
	URL  string
	Code int
	// RetryAfter is the pause that the server asks for, if any.
	RetryAfter time.Duration
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("%s answered %d %s", e.URL, e.Code, http.StatusText(e.Code))
}

func retryable(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500
}

// retryAfter reads both of the header's forms. A date is by the server's clock.
func retryAfter(header http.Header) time.Duration {
	if seconds, err := strconv.ParseUint(header.Get("Retry-After"), 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	until, err := http.ParseTime(header.Get("Retry-After"))
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0)
}

// NetworkError is a failure to connect or to transfer, which a retry may overcome.
type NetworkError struct {
	Err error
	// Reached is whether there was a connection to the server.
	Reached bool
	// permanent is set if every try would fail in the same way.
	permanent bool
}

func (e *NetworkError) Error() string { return e.Err.Error() }

func (e *NetworkError) Unwrap() error { return e.Err }

// ErrUnreachable is wrapped by the error of a download in which no try got as far as the server.
var ErrUnreachable = errors.New("cannot be reached")

// failure is what an error says about trying again.
type failure struct {
	retryable, reached bool
	pause              time.Duration
}

// classify treats joined errors as those of several servers, of which one is enough.
func classify(err error) failure {
	switch err := err.(type) { //nolint:errorlint // This walks the tree itself.
	case *StatusError:
		return failure{retryable: retryable(err.Code), reached: true, pause: err.RetryAfter}
	case *NetworkError:
		return failure{retryable: !err.permanent, reached: err.Reached}
	case interface{ Unwrap() error }:
		return classify(err.Unwrap())
	case interface{ Unwrap() []error }:
		var all failure
		for _, each := range err.Unwrap() {
			one := classify(each)
			all = failure{all.retryable || one.retryable, all.reached || one.reached, max(all.pause, one.pause)}
		}
		return all
	}
	// The registry library joins errors in a type that only errors.As can open.
	if status, ok := errors.AsType[*StatusError](err); ok {
		return classify(status)
	}
	if network, ok := errors.AsType[*NetworkError](err); ok {
		return classify(network)
	}
	return failure{reached: true}
}

// Retry calls try until it succeeds, is refused, or makes no progress for too long. It retries the errors of
// [Transport], and any [NetworkError]. what names the download in errors.
func (d Downloader) Retry(ctx context.Context, what string, try func(context.Context) error) error {
	return d.newBackoff(what).run(ctx, try)
}

// backoff is the retry policy of one download.
type backoff struct {
	Downloader
	what    string
	reached bool
	// failures counts the failed tries since the download last made progress.
	failures int
	since    time.Time
}

func (d Downloader) newBackoff(what string) *backoff {
	return &backoff{Downloader: d, what: what, since: time.Now()}
}

func (b *backoff) reset() { b.failures, b.since = 0, time.Now() }

func (b *backoff) run(ctx context.Context, try func(context.Context) error) error {
	policy := func(err error) (time.Duration, error) { return b.next(ctx, err) }
	return retry.Loop(ctx, policy, func() error {
		return try(context.WithValue(ctx, connectTimeoutKey{}, b.connectTimeout()))
	})
}

func (b *backoff) next(ctx context.Context, err error) (pause time.Duration, final error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	failed := classify(err)
	b.failures++
	b.reached = b.reached || failed.reached
	most, longest := maxTries, maxWait
	if !b.reached && b.Connectivity != Online {
		most, longest = maxTriesUnreached, maxWaitUnreached
	}
	// The jitter keeps jobs that were refused together from coming back together.
	pause = firstPause << (b.failures - 1)
	pause = max(pause+rand.N(pause/8), failed.pause)
	// A first try that was slow to fail is still retried.
	overdue := time.Since(b.since)+pause > longest && (b.failures > 1 || pause > longest)
	if !failed.retryable || b.failures >= most || overdue {
		return 0, retry.Permanent(b.explain(err, failed))
	}
	if pause >= notablePause {
		b.Cache.Report.Notef("Trying %s again in %v: %v", b.what, pause.Round(time.Second), err)
	}
	return pause, nil
}

func (b *backoff) connectTimeout() time.Duration {
	switch {
	case b.Connectivity != Probing || b.reached:
		return connectTimeout
	case b.failures == 0:
		return firstProbeTimeout
	}
	return laterProbeTimeout
}

type connectTimeoutKey struct{}

// explain adds the remedy to the last try's error.
func (b *backoff) explain(err error, failed failure) error {
	_, answered := errors.AsType[*StatusError](err)
	switch {
	case !b.reached:
		return fmt.Errorf("%s %w: %w; check the network and HTTPS_PROXY", b.what, ErrUnreachable, err)
	case !failed.retryable:
		return err
	case failed.pause > 0:
		return fmt.Errorf("%w, and asks for a pause of %v; run the command again after that", err, failed.pause)
	case answered:
		return fmt.Errorf("%w; the server is busy or down, so run the command again later", err)
	}
	return fmt.Errorf("the download of %s broke off: %w; run the command again to resume it", b.what, err)
}
