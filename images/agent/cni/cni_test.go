//go:build linux

package cni

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlySandboxesThatStillHaveTheirLinkAreRead(t *testing.T) {
	const result = `{"cniArgs": [["K8S_POD_UID", "u"], ["K8S_POD_NAMESPACE", "n"]], "result": {
		"interfaces": [{"name": %q}, {"name": "eth0"}], "ips": [{"address": "10.0.0.2/24"}, {"address": "192.0.2.2/24"}]}}`
	dir := t.TempDir()
	files := map[string]string{"live": fmt.Sprintf(result, "veth1"), "stale": fmt.Sprintf(result, "veth2"), "cut": "{"}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	sandboxes := ReadSandboxes(dir, []string{"veth1"}, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/16")})
	if got := fmt.Sprint(sandboxes); got != "[{u n veth1 [10.0.0.2]}]" {
		t.Errorf("got %s", got)
	}
}
