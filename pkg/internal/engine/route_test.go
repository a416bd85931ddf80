package engine

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	dockerconfig "github.com/docker/cli/cli/config"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"

	"github.com/kindlike/kindlike/internal/upstreamtest"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

func TestOnlyTheProxiesAndMirrorsThatCanBeReachedAreTaken(t *testing.T) {
	const local, remote = "unix:///run/docker.sock", "tcp://far.example:2376"
	before := dockerconfig.Dir()
	t.Cleanup(func() { dockerconfig.SetDir(before) })
	revealed := func(proxies []download.Proxy) (urls []string) {
		for _, proxy := range proxies {
			urls = append(urls, proxy.HTTPS.Reveal())
		}
		return urls
	}
	for _, test := range []struct{ host, configured, daemons, mirror, here, apt string }{
		{
			local, "http://me:pw@a:1", "b:2", "https://m/",
			"[http://me:pw@a:1 b:2] [https://m/]", "[http://me:pw@a:1 http://b:2]",
		},
		// This is how moby's daemon/info.go, v28.5.2, hides a password.
		{local, "", "http://xxxxx:xxxxx@b:2", "", "[http://b:2] []", "[]"},
		// Docker Desktop reports these whether or not the machine has a proxy.
		{local, "", "http.docker.internal:3128", "http://hubproxy.docker.internal:5555/", "[] []", "[]"},
		{remote, "", "http://127.0.0.1:3128", "http://localhost:5000/", "[] []", "[http://127.0.0.1:3128]"},
		{remote, "http://host.docker.internal:1", "", "", "[http://127.0.0.1:1] []", "[http://127.0.0.1:1]"},
	} {
		dockerconfig.SetDir(t.TempDir())
		settings := fmt.Appendf(nil, `{"proxies": {"default": {"httpsProxy": %q}}}`, test.configured)
		if err := os.WriteFile(filepath.Join(dockerconfig.Dir(), "config.json"), settings, 0o600); err != nil {
			t.Fatal(err)
		}
		e := &Engine{Host: test.host}
		mirrors := &registry.ServiceConfig{Mirrors: strings.Fields(test.mirror)}
		e.info.value = &system.Info{HTTPSProxy: test.daemons, RegistryConfig: mirrors}
		route := Route(t.Context(), e)
		here := fmt.Sprint(revealed(route.Proxies), route.HubMirrors)
		apt := fmt.Sprint(revealed(e.ProxiesOnHostNetwork(t.Context())))
		if here != test.here || apt != test.apt || strings.Contains(fmt.Sprintf("%+v", route), "pw") {
			t.Errorf("%+v: got %s, and for apt %s", test, here, apt)
		}
	}
}

func TestAPullIsTriedAgainIfItsFailureMayPass(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	const stall = "stall"
	for failure, again := range map[string]bool{
		"received unexpected HTTP status: 503 Service Unavailable":           true,
		"toomanyrequests: too many requests":                                 true,
		"unexpected status from HEAD request to https://r/: 502 Bad Gateway": true,
		"read tcp 192.0.2.1:1->192.0.2.2:443: connection reset by peer":      true,
		`Get "https://r/v2/": dial tcp: lookup r: no such host`:              true,
		"unexpected EOF": true,
		stall:            true,
		"manifest for r:503/a:500 not found: manifest unknown": false,
		"pull access denied for a":                             false,
	} {
		synctest.Test(t, func(t *testing.T) {
			var pulls atomic.Int32
			base := upstreamtest.Internet(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if pulls.Add(1) > 2 {
					return
				}
				if failure == stall {
					stallUntilCutOff(w, r)
					pulls.Add(1)
					return
				}
				_, _ = fmt.Fprintf(w, `{"error": %q}`, failure)
			}))
			api, err := client.NewClientWithOpts(client.WithHost("tcp://engine.example:2375"), client.WithScheme("http"),
				client.WithHTTPClient(&http.Client{Transport: base}))
			if err != nil {
				t.Fatal(err)
			}
			err = (&Engine{Client: api}).Pull(t.Context(), "example/a:v1", &progress.Meter{})
			if (err == nil) != again || (!again && pulls.Load() != 1) {
				t.Errorf("%s: got %v after %d pulls", failure, err, pulls.Load())
			}
		})
	}
}

// stallUntilCutOff repeats one progress message, as the containerd image store does.
func stallUntilCutOff(w http.ResponseWriter, r *http.Request) {
	for r.Context().Err() == nil {
		_, _ = io.WriteString(w, `{"id": "a", "status": "Downloading", "progressDetail": {"current": 1, "total": 2}}`)
		_ = http.NewResponseController(w).Flush()
		select {
		case <-time.After(time.Minute):
		case <-r.Context().Done():
		}
	}
}
