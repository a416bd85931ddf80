package inventory

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFormatVersion1OpensAndANewerOneIsRefused(t *testing.T) {
	dir := t.TempDir()
	t.Setenv(dirVariable, dir)
	if err := os.Mkdir(filepath.Join(dir, "clusters"), 0o700); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"old": `{"formatVersion": 1, "cluster": "old", "defaults": {"user": "ops"},
			"hosts": [{"node": "n", "role": "worker", "ssh": {"host": "h", "port": 2222}}]}`,
		"bad": `{"hosts": 7}`,
		"new": `{"formatVersion": 2, "hosts": 7}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, "clusters", name+".json"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	old, err := Load("old")
	if err != nil || old.Defaults.User != "ops" || old.Hosts[0].Node != "n" || old.Hosts[0].SSH.Port != 2222 {
		t.Errorf("got %+v, %v", old, err)
	}
	for name, want := range map[string]string{"new": "upgrade kindlike", "bad": "cluster's config"} {
		if _, err := Load(name); !strings.HasSuffix(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
