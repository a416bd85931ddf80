package download

import (
	"cmp"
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
	// firstPause doubles with each try that brings no new byte, so that mostTries span half a minute.
	firstPause = 250 * time.Millisecond
	mostTries  = 8
	// longestWait bounds such tries together with their pauses, whatever a server asks for.
	longestWait = 3 * time.Minute
	// notablePause is one that the user is told of.
	notablePause = 4 * time.Second

	// A server that has never been reached gets less, because the machine may have no way out.
	mostTriesToReach, longestWaitToReach = 4, 7 * time.Second

	connectLimit = 30 * time.Second
	// A probe's second try outlasts the five seconds that a resolver waits for a dead name server.
	firstProbeLimit, laterProbeLimit = 2 * time.Second, 6 * time.Second
)

// Outlook is what is known about the network beforehand. It decides how long to try a server that cannot be reached.
type Outlook int

const (
	// Unknown tries for a few seconds, but waits for a connection that is slow to open.
	Unknown Outlook = iota
	// Probing is for a caller with somewhere else to go. It gives up within seconds also if packets are dropped.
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

func mayPass(status int) bool {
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

// NetworkError is a failure on the way, which another try may not meet.
type NetworkError struct {
	Err error
	// Reached is whether there was a connection to the server.
	Reached bool
	// lasting is set of a failure that every try would meet.
	lasting bool
}

func (e *NetworkError) Error() string { return e.Err.Error() }

func (e *NetworkError) Unwrap() error { return e.Err }

// ErrUnreachable is wrapped by the error of a download in which no try got as far as the server.
var ErrUnreachable = errors.New("cannot be reached")

// failure is what an error says about trying again.
type failure struct {
	mayPass, reached bool
	pause            time.Duration
}

// classify takes errors that are joined for those of several servers, of which one is enough.
func classify(err error) failure {
	switch err := err.(type) { //nolint:errorlint // This walks the tree itself.
	case *StatusError:
		return failure{mayPass: mayPass(err.Code), reached: true, pause: err.RetryAfter}
	case *NetworkError:
		return failure{mayPass: !err.lasting, reached: err.Reached}
	case interface{ Unwrap() error }:
		return classify(err.Unwrap())
	case interface{ Unwrap() []error }:
		var all failure
		for _, each := range err.Unwrap() {
			one := classify(each)
			all = failure{all.mayPass || one.mayPass, all.reached || one.reached, max(all.pause, one.pause)}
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

// Retry calls try until it succeeds, is refused, or gets nowhere for too long. It goes by the errors of [Transport],
// and by any [NetworkError]. what names the download in errors.
func (d Downloader) Retry(ctx context.Context, what string, try func(context.Context) error) error {
	return d.persist(ctx, what, func(ctx context.Context) (bool, error) { return false, try(ctx) })
}

// persist is Retry for a try that can fail and yet have advanced, which earns it more.
func (d Downloader) persist(ctx context.Context, what string, try func(context.Context) (advanced bool, err error)) error {
	reached := false
	for tries, since := 1, time.Now(); ; tries++ {
		advanced, err := try(context.WithValue(ctx, connectLimitKey{}, d.connectLimit(tries, reached)))
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if advanced {
			tries, since = 1, time.Now()
		}
		failed := classify(err)
		reached = reached || failed.reached
		most, longest := mostTries, longestWait
		if !reached && d.Outlook != Online {
			most, longest = mostTriesToReach, longestWaitToReach
		}
		// The jitter keeps jobs that were refused together from coming back together.
		pause := firstPause << (tries - 1)
		pause = max(pause+rand.N(pause/8), failed.pause)
		// One try that was slow to fail is not the last.
		overdue := time.Since(since)+pause > longest && (tries > 1 || pause > longest)
		if !failed.mayPass || tries >= most || overdue {
			return retry.Permanent(explain(what, err, failed, reached))
		}
		if pause >= notablePause {
			d.Cache.Report.Notef("Trying %s again in %v: %v", what, pause.Round(time.Second), err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return retry.GaveUp(ctx, err)
		}
	}
}

func (d Downloader) connectLimit(try int, reached bool) time.Duration {
	switch {
	case d.Outlook != Probing || reached:
		return connectLimit
	case try == 1:
		return firstProbeLimit
	}
	return laterProbeLimit
}

type connectLimitKey struct{}

func connectLimitOf(ctx context.Context) time.Duration {
	limit, _ := ctx.Value(connectLimitKey{}).(time.Duration)
	return cmp.Or(limit, connectLimit)
}

// explain adds the remedy to the last try's error.
func explain(what string, err error, failed failure, everReached bool) error {
	_, answered := errors.AsType[*StatusError](err)
	switch {
	case !everReached:
		return fmt.Errorf("%s %w: %w; check the network and HTTPS_PROXY", what, ErrUnreachable, err)
	case !failed.mayPass:
		return err
	case failed.pause > 0:
		return fmt.Errorf("%w, and asks for a pause of %v; run the command again after that", err, failed.pause)
	case answered:
		return fmt.Errorf("%w; the server is busy or down, so run the command again later", err)
	}
	return fmt.Errorf("the download of %s broke off: %w; run the command again to resume it", what, err)
}
