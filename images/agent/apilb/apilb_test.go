//go:build linux

package apilb

import (
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"

	"github.com/kindlike/kindlike/images/agent/relay"
)

// apiServer answers /readyz with the status, and all else with its name.
func apiServer(t *testing.T, name string, readyStatus int) *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			w.WriteHeader(readyStatus)
		}
		_, _ = io.WriteString(w, name)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func startBalancer(t *testing.T, servers ...*httptest.Server) (backends *pool, address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var addresses []string
	for _, server := range servers {
		addresses = append(addresses, server.Listener.Addr().String())
	}
	backends = &pool{}
	backends.setAddresses(addresses)
	backends.checkAll()
	go serve(t.Context(), listener, backends)
	return backends, listener.Addr().String()
}

func answers(t *testing.T, address string) map[string]bool {
	seen := map[string]bool{}
	for range 6 {
		response, err := checker.Get("https://" + address)
		if err != nil {
			t.Fatal(err)
		}
		name, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		seen[string(name)] = true
	}
	return seen
}

func TestAPILoadBalancerPrefersReadyServersAndFallsBack(t *testing.T) {
	a, b := apiServer(t, "a", http.StatusOK), apiServer(t, "b", http.StatusUnauthorized)
	_, address := startBalancer(t, a, b, apiServer(t, "starting", http.StatusInternalServerError))
	if got := answers(t, address); len(got) != 2 || !got["a"] || !got["b"] {
		t.Errorf("with all up: %v", got)
	}
	a.Close()
	if got := answers(t, address); len(got) != 1 || !got["b"] {
		t.Errorf("before the check has noticed: %v", got)
	}
	b.Close()
	if got := answers(t, address); !got["starting"] {
		t.Errorf("as a last resort: %v", got)
	}
}

func TestAPILoadBalancerCutsConnectionsToAServerThatIsGone(t *testing.T) {
	server := apiServer(t, "a", http.StatusOK)
	backends, _ := startBalancer(t, server)
	conn, alive := backends.dial(firstBackendTimeout)
	defer conn.Close()
	_ = server.Listener.Close()
	backends.checkAll()
	if alive.Err() != nil {
		t.Error("cut after one failed check")
	}
	backends.checkAll()
	if alive.Err() == nil {
		t.Error("not cut after two")
	}
}

func TestAPILoadBalancerRefusesWhileAClusterThatWasUpIsDown(t *testing.T) {
	server := apiServer(t, "a", http.StatusOK)
	spare, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := spare.Addr().String()
	_ = spare.Close()
	backends := &pool{}
	backends.established.Store(true)
	backends.setAddresses([]string{server.Listener.Addr().String()})
	ended := make(chan error)
	go func() { ended <- serveWhileAvailable(t.Context(), address, backends) }()
	conn, err := relay.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.Close()

	server.Close()
	backends.checkAll()
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
	if _, err := net.Dial("tcp", address); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v", err)
	}
}
