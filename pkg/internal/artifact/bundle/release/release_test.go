package release

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/kindlike/kindlike/internal/upstreamtest"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// trial is a source, and an upstream that has Debian.
type trial struct {
	*testing.T
	*Source
	upstream *upstreamtest.Upstream
	waited   atomic.Bool
}

func newTrial(t *testing.T, arch string) *trial {
	t.Setenv(FileMirrorVariable, "")
	t.Setenv(RegistryMirrorVariable, "")
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"} {
		t.Setenv(variable, t.TempDir())
	}
	tr := &trial{T: t, upstream: upstreamtest.New()}
	report := func(e progress.Event) {
		if strings.Contains(e.Text, "another kindlike") {
			tr.waited.Store(true)
		}
	}
	tr.Source = must(New(kubeversion.Version{Minor: 34, Patch: "3"}, arch, cache.Cache{Dir: t.TempDir(), Report: report}))
	system := upstreamtest.Layer(map[string][]byte{"debian": nil})
	tr.upstream.PublishIndex(upstreamtest.Debian, arch, must(mutate.AppendLayers(empty.Image, system)))
	return tr
}

func (tr *trial) through(base *http.Transport, mirrors ...string) context.Context {
	route := download.Route{HubMirrors: mirrors}
	ctx, done := download.WithRoute(tr.Context(), base, func() download.Route { return route })
	tr.Cleanup(done)
	return ctx
}

// expectBundle publishes binaries that hold their names, and images that have them for users.
func (tr *trial) expectBundle(ctx context.Context) {
	tr.Helper()
	tr.upstream.PublishBinaries(tr.arch, func(file string) []byte { return []byte(file) })
	imageOf := func(role string) v1.Image { return must(mutate.Config(empty.Image, v1.Config{User: role})) }
	tr.upstream.PublishImages(tr.arch, imageOf)
	dir := tr.TempDir()
	if err := errors.Join(tr.Probe(ctx), tr.Fill(ctx, dir)); err != nil {
		tr.Fatal(err)
	}
	b := must(bundle.Open(dir))
	for binary := range bundle.Binaries {
		if got := string(must(os.ReadFile(b.Path(binary)))); got != binary {
			tr.Errorf("%s holds %s", binary, got)
		}
	}
	for _, role := range bundle.Roles {
		if got := must(must(tarball.ImageFromPath(b.Path(role.File()), nil)).ConfigFile()).Config.User; got != string(role) {
			tr.Errorf("the image of %s is that of %q", role, got)
		}
	}
	if tr.waited.Load() {
		tr.Error("it waited for another kindlike, and there is none")
	}
}

func TestABundleComesFromASlowUpstreamWhereEveryRequestFailsAtFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTrial(t, "arm64")
		hosts := tr.upstream.ByHost()
		var asked sync.Map
		var faults atomic.Int32
		tr.expectBundle(tr.through(upstreamtest.Internet(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			if _, again := asked.LoadOrStore(r.Host+r.RequestURI, true); again {
				hosts.ServeHTTP(w, r)
				return
			}
			statuses := []int{0, 408, 429, 500, 502, 503, 504}
			status := statuses[int(faults.Add(1))%len(statuses)]
			if status == 0 {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(status)
		}))))
	})
}

func TestABundleComesFromTheUsersMirrors(t *testing.T) {
	tr := newTrial(t, "amd64")
	mirror, storage := httptest.NewServer(tr.upstream), httptest.NewServer(http.HandlerFunc(tr.upstream.ServeStorage))
	defer mirror.Close()
	defer storage.Close()
	tr.upstream.StorageURL = storage.URL
	t.Setenv(FileMirrorVariable, mirror.URL)
	t.Setenv(RegistryMirrorVariable, mirror.URL)
	tr.expectBundle(t.Context())
}

func TestDockerHubsImagesComeFromTheEnginesMirrorsIfTheyHaveThem(t *testing.T) {
	for mirrors, want := range map[string]string{
		"https://full.example/":                        "full.example",
		"http://full:5000/":                            "full:5000",
		"http://full/":                                 "full:80",
		"https://full.example/hub/":                    "full.example",
		"https://down.example/ https://full.example/":  "full.example",
		"https://empty.example/":                       "index.docker.io",
		"https://layerless.example/ https://down.test": "index.docker.io",
	} {
		synctest.Test(t, func(t *testing.T) {
			tr := newTrial(t, "amd64")
			hosts, layer := tr.upstream.ByHost(), must(upstreamtest.Layer(map[string][]byte{"debian": nil}).Digest()).String()
			var servedBy atomic.Value
			ctx := tr.through(upstreamtest.Internet(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				kind, _, _ := strings.Cut(strings.ReplaceAll(r.Host, ":", "."), ".")
				below, hasPrefix := strings.CutPrefix(r.URL.Path, "/hub")
				isLayer := path.Base(below) == layer && kind != "storage"
				if isLayer {
					servedBy.Store(r.Host)
				}
				switch {
				case kind == "down":
					w.WriteHeader(http.StatusBadGateway)
				case kind == "empty", kind == "layerless" && isLayer,
					kind == "full" && hasPrefix != strings.Contains(mirrors, "/hub"):
					http.NotFound(w, r)
				case kind == "full", kind == "layerless":
					r.Host, r.URL.Path = "index.docker.io", below
					fallthrough
				default:
					hosts.ServeHTTP(w, r)
				}
			})), strings.Fields(mirrors)...)
			began := time.Now()
			_, err := pull(ctx, download.Downloader{Cache: tr.cache, Meter: &progress.Meter{}}, debianImage, "amd64")
			if err != nil || servedBy.Load() != want || time.Since(began) > time.Second {
				t.Errorf("with %s, it came from %v after %v: %v", mirrors, servedBy.Load(), time.Since(began), err)
			}
		})
	}
}

func TestRegistriesErrorsHaveARemedyAndNoSignature(t *testing.T) {
	for _, test := range []struct {
		host   string
		status int
		want   string
	}{
		{"index.docker.io", 429, "docker login"},
		{"auth.docker.io", 503, "run the command again later"},
		{"storage.example", 502, "502 Bad Gateway"},
		{"storage.example", 403, "403"},
	} {
		synctest.Test(t, func(t *testing.T) {
			tr := newTrial(t, "amd64")
			hosts := tr.upstream.ByHost()
			ctx := tr.through(upstreamtest.Internet(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Host == test.host {
					w.WriteHeader(test.status)
					return
				}
				hosts.ServeHTTP(w, r)
			})))
			_, err := pull(ctx, download.Downloader{Cache: tr.cache, Meter: &progress.Meter{}}, debianImage, "amd64")
			if got := fmt.Sprint(err); !strings.Contains(got, test.want) || strings.Contains(got, upstreamtest.Signature) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestOnlyAnUpstreamThatNeverAnswersIsUnreachable(t *testing.T) {
	const hangUp = 0
	for _, test := range []struct {
		lostAnswers     int32
		status          int
		ok, unreachable bool
	}{
		{1, 200, true, false},
		{99, 200, false, true},
		{1, 503, false, false},
		{0, 404, false, false},
		{0, hangUp, false, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			tr := newTrial(t, "amd64")
			base := upstreamtest.Internet(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if test.status == hangUp {
					panic(http.ErrAbortHandler)
				}
				w.WriteHeader(test.status)
			}))
			dial := base.DialContext
			var dials atomic.Int32
			base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
				if dials.Add(1) <= test.lostAnswers {
					return nil, &net.DNSError{Err: "i/o timeout", IsTimeout: true}
				}
				return dial(ctx, network, address)
			}
			err, remembered := tr.Probe(tr.through(base)), tr.RecentlyUnreachable() != nil
			if (err == nil) != test.ok || errors.Is(err, ErrUnreachable) != test.unreachable || remembered != test.unreachable {
				t.Errorf("%+v: got %v, and remembered: %v", test, err, remembered)
			}
		})
	}
}
