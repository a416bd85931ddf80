package kubeconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyTheSameClusterAtTheSameHostFollowsItsPort(t *testing.T) {
	entry := func(server, ca, context string) string {
		return fmt.Sprintf("clusters:\n- name: kind-a\n  cluster:\n    server: %s\n"+
			"    certificate-ca-data: %s\ncurrent-context: %s\n", server, ca, context)
	}
	for before, wantServer := range map[string]string{
		entry("https://127.0.0.1:1", "b3Vycw==", "other"):   "https://127.0.0.1:2",
		entry("https://127.0.0.1:1", "dGhlaXJz", "other"):   "https://127.0.0.1:1",
		entry("https://internal:6443", "b3Vycw==", "other"): "https://internal:6443",
	} {
		path := filepath.Join(t.TempDir(), "config")
		t.Setenv("KUBECONFIG", path+string(os.PathListSeparator)+path+".missing")
		if err := os.WriteFile(path, []byte(before), 0o600); err != nil {
			t.Fatal(err)
		}
		err := FollowPort(t.Context(), []byte(entry("https://127.0.0.1:2", "b3Vycw==", "kind-a")))
		after, _ := os.ReadFile(path)
		keptContext := strings.Contains(string(after), "current-context: other")
		if err != nil || !strings.Contains(string(after), wantServer+"\n") || !keptContext {
			t.Errorf("got %v, and\n%s", err, after)
		}
	}
}
