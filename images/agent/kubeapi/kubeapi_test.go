//go:build linux

package kubeapi

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"testing"
)

func clientOf(t *testing.T, handler http.HandlerFunc) *Client {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	t.Setenv("CONTROL_PLANE_ENDPOINT", server.Listener.Addr().String())
	dir := t.TempDir()
	caPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	writeErr := errors.Join(os.WriteFile(dir+"/ca.crt", caPEM, 0o600), os.WriteFile(dir+"/token", []byte("t"), 0o600))
	client, err := NewClient(dir)
	if err := errors.Join(writeErr, err); err != nil {
		t.Fatal(err)
	}
	return client
}

func TestTheCacheFollowsTheWatch(t *testing.T) {
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, map[string]string{
			"Bearer t a=b": `{"metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"uid": "1"}}]}`,
			"Bearer t a=b&resourceVersion=7&watch=true": `{"type": "ADDED", "object": {"metadata": {"uid": "2"}}}
				{"type": "DELETED", "object": {"metadata": {"uid": "1"}}} {"type": "ERROR", "object": "too old"}`,
		}[r.Header.Get("Authorization")+" "+r.URL.RawQuery])
	})
	var seen [][]string
	err := ListAndWatch(client, "/things?a=b", func(cache map[string]Object) error {
		seen = append(seen, slices.Sorted(maps.Keys(cache)))
		return nil
	})
	if got := fmt.Sprint(seen, err); got != `[[1] [1 2] [2]] the watch ended: "too old"` {
		t.Errorf("got %s", got)
	}
}

func TestStatusesBecomeTypedErrors(t *testing.T) {
	for status, want := range map[int]error{200: nil, 403: ErrForbidden, 404: ErrConflict, 409: ErrConflict} {
		client := clientOf(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		if err := Send(client, http.MethodPatch, "/thing", 1); !errors.Is(err, want) {
			t.Errorf("%d: got %v, want %v", status, err, want)
		}
	}
}
