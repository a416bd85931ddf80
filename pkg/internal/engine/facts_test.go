package engine

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestRootlessEnginesAreToldSo(t *testing.T) {
	for _, test := range []struct{ component, security, want string }{
		{"Engine", "name=rootless", "this Docker is rootless"}, {"Podman Engine", "name=rootless", "this Podman is rootless"}, {"Podman Engine", "name=seccomp", "<nil>"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Api-Version", "1.45")
			_, _ = fmt.Fprintf(w, `{"SecurityOptions": [%q], "Components": [{"Name": %q}]}`, test.security, test.component)
		}))
		t.Setenv(PodmanHostVariable, "tcp://"+server.Listener.Addr().String())
		e, err := ConnectPodman(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(e.CheckUsable(t.Context())); !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
		server.Close()
	}
}
