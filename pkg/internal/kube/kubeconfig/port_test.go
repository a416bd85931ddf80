package kubeconfig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func TestOnlyTheSameClusterAtTheSameHostFollowsItsPort(t *testing.T) {
	entry := func(server, ca, context string) string {
		config, err := clientcmd.Write(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{"kind-a": {Server: server, CertificateAuthorityData: []byte(ca)}},
			CurrentContext: context,
		})
		if err != nil {
			t.Fatal(err)
		}
		return string(config)
	}
	for before, wantServer := range map[string]string{
		entry("https://127.0.0.1:1", "ours", "other"):   "https://127.0.0.1:2",
		entry("https://127.0.0.1:1", "theirs", "other"): "https://127.0.0.1:1",
		entry("https://internal:6443", "ours", "other"): "https://internal:6443",
	} {
		path := filepath.Join(t.TempDir(), "config")
		t.Setenv("KUBECONFIG", path+string(os.PathListSeparator)+path+".missing")
		if err := os.WriteFile(path, []byte(before), 0o600); err != nil {
			t.Fatal(err)
		}
		err := FollowPort(t.Context(), []byte(entry("https://127.0.0.1:2", "ours", "kind-a")))
		after, _ := os.ReadFile(path)
		keptContext := strings.Contains(string(after), "current-context: other")
		if err != nil || !strings.Contains(string(after), wantServer+"\n") || !keptContext {
			t.Errorf("got %v, and\n%s", err, after)
		}
	}
}
