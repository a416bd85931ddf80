package nodeimage

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	dockerconfig "github.com/docker/cli/cli/config"
	"github.com/docker/docker/client"

	"github.com/kindlike/kindlike/internal/upstreamtest"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/engine"
)

func TestAptGetsTheUsersProxyOrElseTheEnginesAndThenNone(t *testing.T) {
	defer dockerconfig.SetDir(dockerconfig.Dir())
	dockerconfig.SetDir(t.TempDir())
	base := upstreamtest.Internet(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"HttpProxy": "daemons:1"}`)
	}))
	api, err := client.NewClientWithOpts(client.WithHost("tcp://engine.example:2375"), client.WithScheme("http"),
		client.WithHTTPClient(&http.Client{Transport: base}))
	if err != nil {
		t.Fatal(err)
	}
	b := &Builder{Engine: &engine.Engine{Client: api}}
	for variable, want := range map[string][]string{
		"http://users:1": {"http_proxy=http://users:1\n"},
		"":               {"http_proxy=http://daemons:1\n", "http_proxy=''\n"},
	} {
		t.Setenv("HTTP_PROXY", variable)
		var got []string
		err := b.withAptProxy(t.Context(), func(proxy download.Proxy) error {
			got = append(got, string(aptSettings(proxy).Data))
			return errors.New("apt failed")
		})
		if err == nil || !slices.EqualFunc(got, want, strings.Contains) {
			t.Errorf("with %q, got %q and %v", variable, got, err)
		}
	}
}
