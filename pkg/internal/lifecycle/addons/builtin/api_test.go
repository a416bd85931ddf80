package builtin

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kindlike/kindlike/pkg/internal/kube"
)

// memoryAPI has documents by their paths. An apply stores its body, and conflicts at the paths in edited.
type memoryAPI struct {
	mu        sync.Mutex
	documents map[string]string
	edited    map[string]bool
}

// discovery has the kinds that a client has to look up.
var discovery = map[string]string{
	"/api/v1":                            `{"resources": [{"name": "services", "kind": "Service", "namespaced": true}]}`,
	"/apis/apiextensions.k8s.io/v1":      `{"resources": [{"name": "crds", "kind": "CustomResourceDefinition"}]}`,
	"/apis/apiregistration.k8s.io/v1":    `{"resources": [{"name": "apiservices", "kind": "APIService"}]}`,
	"/apis/networking.k8s.io/v1":         `{"resources": [{"name": "ingressclasses", "kind": "IngressClass"}]}`,
	"/apis/gateway.networking.k8s.io/v1": `{"resources": [{"name": "gatewayclasses", "kind": "GatewayClass"}]}`,
}

func newAPI(t *testing.T) (*memoryAPI, *kube.Client) {
	api := &memoryAPI{documents: map[string]string{}, edited: map[string]bool{}}
	client, err := kube.ClientFor(&rest.Config{Host: "https://localhost", Transport: api}, func() {})
	noError(t, err)
	return api, client
}

func (a *memoryAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	response := httptest.NewRecorder()
	response.Header().Set("Content-Type", "application/json")
	code, body := a.answer(r)
	response.WriteHeader(code)
	_, err := response.WriteString(body)
	return response.Result(), err
}

func (a *memoryAPI) answer(r *http.Request) (code int, body string) {
	const failure = `{"kind": "Status", "apiVersion": "v1", "status": "Failure", `
	path := r.URL.Path
	stored, found := a.documents[path]
	switch {
	case discovery[path] != "":
		return http.StatusOK, discovery[path]
	case r.Method == http.MethodPatch && a.edited[path] && r.URL.Query().Get("force") != "true":
		return http.StatusConflict, failure + `"code": 409, "details": {"causes": [{"reason": "FieldManagerConflict"}]}}`
	case r.Method == http.MethodPatch:
		sent, _ := io.ReadAll(r.Body) // It is in memory.
		a.documents[path] = string(sent)
		return http.StatusOK, string(sent)
	case !found:
		return http.StatusNotFound, failure + `"code": 404, "reason": "NotFound"}`
	case r.Method == http.MethodDelete:
		delete(a.documents, path)
	}
	return http.StatusOK, stored
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("want %q, got %v", want, err)
	}
}
