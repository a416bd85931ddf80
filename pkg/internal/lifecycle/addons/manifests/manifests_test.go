package manifests

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
)

func object(kind, name string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: %s\nmetadata: {name: %s}\n", kind, name)
}

func TestRead(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/app.yaml" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, object("Pod", "downloaded"))
	}))
	defer server.Close()
	directory := map[string]string{
		"b.yml":  object("Pod", "b") + "---\n---\n" + object("Namespace", "ns"),
		"a.yaml": object("Pod", "a"), "notes.txt": "x", ".hidden.yaml": "x",
	}
	fromWindows := "\ufeff" + strings.ReplaceAll(object("Pod", "a")+"---\n"+object("Pod", "b"), "\n", "\r\n")
	incomplete := object("Pod", "a") + "---\nkind: Pod"
	const list = `{"apiVersion": "v1", "kind": "List",
		"items": [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}]}`
	for _, test := range []struct {
		files map[string]string
		url   string
		want  string
	}{
		{files: directory, want: "[ns a b]"},
		{files: map[string]string{"a.yaml": fromWindows}, want: "[a b]"},
		{files: map[string]string{"a.json": list}, want: "[a]"},
		{files: map[string]string{"a.yaml": "# nothing"}, want: "manifests[0]: has no objects"},
		{files: map[string]string{"a.yaml": incomplete}, want: "a.yaml: object 2 needs apiVersion"},
		{files: map[string]string{"a.yaml": "a: [b"}, want: "a.yaml is not YAML"},
		{files: map[string]string{"kustomization.yaml": "kind: Kustomization"}, want: "kubectl kustomize"},
		{url: server.URL + "/app.yaml", want: "[downloaded]"},
		{url: strings.Replace(server.URL, "//", "//me:secret@", 1) + "/gone.yaml", want: "404"},
	} {
		place := test.url
		if place == "" {
			place = t.TempDir()
		}
		for name, text := range test.files {
			if err := os.WriteFile(filepath.Join(place, name), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		objects, err := Read(t.Context(), &config.Cluster{Manifests: []string{place}}, true)
		var names []string
		for _, o := range objects {
			names = append(names, o.GetName())
		}
		got := fmt.Sprint(names)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, test.want) || strings.Contains(got, "secret") {
			t.Errorf("got %s, want %s", got, test.want)
		}
	}
}
