package kubeconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestARedirectIsUndoneUnlessTheFileHasMovedOn(t *testing.T) {
	entries := func(name, server string) []byte {
		return fmt.Appendf(nil, "clusters:\n- name: %s\n  cluster: {server: %q}\ncontexts:\n- name: %[1]s\n  context: {cluster: %[1]s}\n"+
			"users:\n- name: %[1]s\n  user: {}\ncurrent-context: %[1]s\n", name, server)
	}
	direct, other := entries("kind-a", "https://host:6443"), entries("kind-b", "https://other:6443")
	for name, test := range map[string]struct{ before, meanwhile [][]byte }{
		"it pointed at a host":           {before: [][]byte{direct}},
		"another context was current":    {before: [][]byte{direct, other}},
		"it did not have the cluster":    {before: [][]byte{other}},
		"the user chose another one":     {before: [][]byte{direct}, meanwhile: [][]byte{other}},
		"the user exported it once more": {before: [][]byte{direct}, meanwhile: [][]byte{entries("kind-a", "https://second:6443")}},
	} {
		t.Run(name, func(t *testing.T) {
			path, untouched := filepath.Join(t.TempDir(), "config"), filepath.Join(t.TempDir(), "config")
			merge := func(configs [][]byte) {
				for _, config := range configs {
					for _, file := range []string{path, untouched} {
						if err := Merge(t.Context(), file, config); err != nil {
							t.Fatal(err)
						}
					}
				}
			}
			merge(test.before)
			undo, err := Redirect(t.Context(), path, entries("kind-a", "https://127.0.0.1:1"))
			during, _ := os.ReadFile(path)
			if err != nil || !strings.Contains(string(during), "127.0.0.1:1") {
				t.Fatalf("got %v, and\n%s", err, during)
			}
			merge(test.meanwhile)
			err = undo(t.Context())
			got, _ := os.ReadFile(path)
			want, _ := os.ReadFile(untouched)
			if err != nil || string(got) != string(want) {
				t.Errorf("got %v, and\n%s\nwant\n%s", err, got, want)
			}
		})
	}
}
