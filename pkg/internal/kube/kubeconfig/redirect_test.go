package kubeconfig

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestARedirectIsUndoneUnlessTheFileHasMovedOn(t *testing.T) {
	entries := func(name, server string) []byte {
		return fmt.Appendf(nil, "clusters:\n- name: %s\n  cluster: {server: %q}\n"+
			"contexts:\n- name: %[1]s\n  context: {cluster: %[1]s}\n"+
			"users:\n- name: %[1]s\n  user: {}\ncurrent-context: %[1]s\n", name, server)
	}
	direct, other := entries("kind-a", "https://host:6443"), entries("kind-b", "https://other:6443")
	second := entries("kind-a", "https://second:6443")
	for name, test := range map[string]struct{ before, meanwhile [][]byte }{
		"it pointed at a host":           {before: [][]byte{direct}},
		"another context was current":    {before: [][]byte{direct, other}},
		"it did not have the cluster":    {before: [][]byte{other}},
		"the user chose another one":     {before: [][]byte{direct}, meanwhile: [][]byte{other}},
		"the user exported it once more": {before: [][]byte{direct}, meanwhile: [][]byte{second}},
	} {
		t.Run(name, func(t *testing.T) {
			path, untouched := filepath.Join(t.TempDir(), "config"), filepath.Join(t.TempDir(), "config")
			merge := func(configs [][]byte) {
				for _, config := range configs {
					check(t, Merge(t.Context(), path, config))
					check(t, Merge(t.Context(), untouched, config))
				}
			}
			merge(test.before)
			undo, err := Redirect(t.Context(), path, entries("kind-a", "https://127.0.0.1:1"))
			check(t, err)
			if during := read(t, path); !strings.Contains(during, "127.0.0.1:1") {
				t.Fatalf("got\n%s", during)
			}
			merge(test.meanwhile)
			check(t, undo(t.Context()))
			if got, want := read(t, path), read(t, untouched); got != want {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
		})
	}
}
