package download

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/internal/upstreamtest"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

const fileURL = "https://files.example/file"

// inBubble runs a subtest on a clock that skips every wait.
func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func through(t *testing.T, base *http.Transport, route Route) context.Context {
	ctx, done := WithRoute(t.Context(), base, func() Route { return route })
	t.Cleanup(done)
	return ctx
}

// failing has the first requests go to fail.
func failing(times int32, fail http.HandlerFunc) http.HandlerFunc {
	var requests atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) <= times {
			fail(w, r)
			return
		}
		serveWhole(w, r)
	}
}

func answer(status int, retryAfter string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(status)
	}
}

func reset(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func silence(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func stallInBody(w http.ResponseWriter, r *http.Request) {
	_, _ = w.Write(content[:10])
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

func trickle(pause time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for piece := range slices.Chunk(content, len(content)/10) {
			select {
			case <-time.After(pause):
			case <-r.Context().Done():
				return
			}
			_, _ = w.Write(piece)
			_ = http.NewResponseController(w).Flush()
		}
	}
}

func fetchFile(ctx context.Context, t *testing.T) ([]byte, error) {
	path, err := Downloader{Cache: cache.Cache{Dir: t.TempDir()}, Meter: &progress.Meter{}}.File(ctx, fileURL, sum)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

func fetchText(ctx context.Context, _ *testing.T) ([]byte, error) {
	text, err := Downloader{}.Text(ctx, fileURL)
	return []byte(text), err
}

func TestFailuresThatAreTransientAreRetried(t *testing.T) {
	const s = time.Second
	untilDate := func(w http.ResponseWriter, r *http.Request) {
		serversNow := time.Now().Add(-time.Hour).UTC()
		w.Header().Set("Date", serversNow.Format(http.TimeFormat))
		answer(http.StatusServiceUnavailable, serversNow.Add(50*s).Format(http.TimeFormat))(w, r)
	}
	for name, test := range map[string]struct {
		times       int32
		fail        http.HandlerFunc
		least, most time.Duration
		err         string
	}{
		"408":                 {7, answer(408, ""), 30 * s, 40 * s, ""},
		"429":                 {7, answer(429, "soon"), 30 * s, 40 * s, ""},
		"500":                 {1, answer(500, "-1"), s / 4, s, ""},
		"522":                 {7, answer(522, "0"), 30 * s, 40 * s, ""},
		"resets":              {7, reset, 30 * s, 40 * s, ""},
		"Retry-After":         {2, answer(429, "40"), 80 * s, 81 * s, ""},
		"Retry-After, a date": {1, untilDate, 50 * s, 51 * s, ""},
		"no answer":           {2, silence, 120 * s, 122 * s, ""},
		"a body that stalls":  {1, stallInBody, 60 * s, 61 * s, ""},
		"a slow server":       {99, trickle(10 * s), 100 * s, 101 * s, ""},

		"503 for good":         {99, answer(503, ""), 30 * s, 40 * s, "answered 503 Service Unavailable; the server is busy"},
		"Retry-After, an hour": {99, answer(429, "3600"), 0, 0, "asks for a pause of 1h0m0s"},
		"no answer for good":   {99, silence, 120 * s, 240 * s, "nothing arrived for 1m0s"},
		"stalls for good":      {99, stallInBody, 120 * s, 300 * s, "nothing arrived for 1m0s"},
		"403":                  {1, answer(403, ""), 0, 0, "answered 403"},
	} {
		fetchers := map[string]func(context.Context, *testing.T) ([]byte, error){"file": fetchFile, "text": fetchText}
		for kind, fetch := range fetchers {
			inBubble(t, name+"/"+kind, func(t *testing.T) {
				began := time.Now()
				got, err := fetch(through(t, upstreamtest.Internet(t, failing(test.times, test.fail)), Route{}), t)
				if took := time.Since(began); took < test.least || took > test.most {
					t.Errorf("took %v", took)
				}
				if test.err == "" && (err != nil || !bytes.Equal(got, content)) {
					t.Errorf("got %d bytes, %v", len(got), err)
				}
				if test.err != "" && (!strings.Contains(fmt.Sprint(err), test.err) || errors.Is(err, ErrUnreachable)) {
					t.Errorf("got %v", err)
				}
			})
		}
	}
}

func TestOnlyAFileMayTrickleForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := through(t, upstreamtest.Internet(t, trickle(50*time.Second)), Route{})
		if _, err := fetchFile(ctx, t); err != nil {
			t.Error(err)
		}
		if _, err := (Downloader{}).Text(ctx, fileURL); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAPauseEndsWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause, began := errors.New("interrupted"), time.Now()
		busy := through(t, upstreamtest.Internet(t, answer(429, "60")), Route{})
		ctx, cancel := context.WithTimeoutCause(busy, time.Second, cause)
		defer cancel()
		if _, err := (Downloader{}).Text(ctx, fileURL); !errors.Is(err, cause) || time.Since(began) != time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestAnOfflineMachineIsToldFromALostPacket(t *testing.T) {
	const s, never = time.Second, time.Hour
	noHost := &net.DNSError{Err: "no such host", IsNotFound: true}
	for name, test := range map[string]struct {
		connectivity Connectivity
		// The first dials take a while, and then fail if there is an error.
		dials   int32
		delay   time.Duration
		err     error
		reached bool
		most    time.Duration
	}{
		"one DNS error":           {Probing, 1, 0, noHost, true, s},
		"one lost DNS answer":     {Probing, 1, never, noHost, true, 3 * s},
		"a dead name server":      {Probing, 99, 5 * s, nil, true, 8 * s},
		"no DNS":                  {Probing, 99, 0, noHost, false, 2 * s},
		"dropped packets":         {Probing, 99, never, noHost, false, 9 * s},
		"slow, with no fallback":  {Unknown, 99, 20 * s, nil, true, 20 * s},
		"no DNS, and no fallback": {Unknown, 99, 0, noHost, false, 2 * s},
		"an outage":               {Online, 7, 0, noHost, true, 40 * s},
	} {
		inBubble(t, name, func(t *testing.T) {
			base := upstreamtest.Internet(t, http.HandlerFunc(serveWhole))
			dial, began := base.DialContext, time.Now()
			var dials atomic.Int32
			base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
				if dials.Add(1) > test.dials {
					return dial(ctx, network, address)
				}
				select {
				case <-time.After(test.delay):
				case <-t.Context().Done():
					return nil, net.ErrClosed
				}
				if test.err != nil {
					return nil, test.err
				}
				return dial(ctx, network, address)
			}
			_, err := Downloader{Connectivity: test.connectivity}.Text(through(t, base, Route{}), fileURL)
			if (err == nil) != test.reached || errors.Is(err, ErrUnreachable) == test.reached || time.Since(began) > test.most {
				t.Errorf("got %v after %v", err, time.Since(began))
			}
		})
	}
}

func proxyWithPassword(w http.ResponseWriter, r *http.Request) {
	proxied := !strings.HasPrefix(r.RequestURI, "/")
	if proxied && r.Header.Get("Proxy-Authorization") != "Basic bWU6aHVudGVyMg==" {
		w.WriteHeader(http.StatusProxyAuthRequired)
	}
}

// recordDials makes base refuse the host "dead", and returns a function that lists the addresses dialled so far.
func recordDials(base *http.Transport) func() string {
	var mu sync.Mutex
	var dialled []string
	dial := base.DialContext
	base.DisableKeepAlives = true
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		mu.Lock()
		dialled = append(dialled, address)
		mu.Unlock()
		if strings.HasPrefix(address, "dead:") {
			return nil, errors.New("connection refused")
		}
		return dial(ctx, network, address)
	}
	return func() string { return strings.Join(dialled, " ") }
}

func TestTheEnginesProxiesAreFollowedUnlessTheyFail(t *testing.T) {
	const login, plainURL, direct = "me:hunter2@", "http://files.example/file", "files.example:443 files.example:443"
	const open = login + "open:1"
	for name, test := range map[string]struct {
		url, variable, noProxy, engines string
		// dialled is for two downloads.
		dialled, err string
	}{
		"the engine's":       {url: "http://dead/", engines: open, dialled: "dead:80 open:1 open:1"},
		"not for plain HTTP": {engines: open, dialled: "files.example:80 files.example:80"},
		"the variable first": {variable: "http://" + login + "open:2", engines: "open:1", dialled: "open:2 open:2"},
		"the variable alone": {variable: "open:2", engines: open, dialled: "open:2 open:2", err: "407"},
		"NO_PROXY":           {url: fileURL, noProxy: ".example", engines: open, dialled: direct},
		"after a dead one":   {url: "http://dead/", engines: "dead:1 " + open, dialled: "dead:80 dead:1 open:1 open:1"},
		"after a refusal":    {url: fileURL, engines: "open:1", dialled: "open:1 " + direct},
		"a wrong password":   {url: "https://dead/", engines: "you:hunter2@open:1", err: "password in HTTPS_PROXY"},
	} {
		inBubble(t, name, func(t *testing.T) {
			base := upstreamtest.Internet(t, http.HandlerFunc(proxyWithPassword))
			t.Setenv("HTTP_PROXY", test.variable)
			t.Setenv("NO_PROXY", test.noProxy)
			dialled := recordDials(base)
			var route Route
			for proxy := range strings.FieldsSeq(test.engines) {
				route.Proxies = append(route.Proxies, Proxy{HTTP: secret.New(proxy), HTTPS: secret.New(proxy)})
			}
			ctx := through(t, base, route)
			for range 2 {
				_, err := Downloader{}.Text(ctx, cmp.Or(test.url, plainURL))
				got := fmt.Sprint(err)
				if (err == nil) != (test.err == "") || !strings.Contains(got, test.err) || strings.Contains(got, "hunter2") {
					t.Errorf("got %v", err)
				}
			}
			if test.dialled != "" && dialled() != test.dialled {
				t.Errorf("dialled %s", dialled())
			}
		})
	}
}
