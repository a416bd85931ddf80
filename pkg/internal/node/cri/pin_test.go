//go:build unix

package cri

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestOnlyTheImagesThatAScriptAddsArePinned(t *testing.T) {
	const (
		ctr = "#!/bin/sh\ncase $4 in list) cat images ;; label) echo \"$2 $5 $6\" ;; esac\n"
		pin = " io.cri-containerd.pinned=pinned\n"
	)
	for script, want := range map[string]string{
		PinningNew(`printf '%s\n' "$1" a/pause:3 sha256:1 >>images`): "k8s.io a/agent:1" + pin + "k8s.io a/pause:3" + pin,
		PinningNew("true"): "",
		PinAllScript:       "k8s.io a/pause:3.9" + pin,
	} {
		dir := t.TempDir()
		for name, content := range map[string]string{"ctr": ctr, "images": "a/pause:3.9\n"} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755); err != nil {
				t.Fatal(err)
			}
		}
		shell := exec.CommandContext(t.Context(), "sh", "-ec", script, "sh", "a/agent:1")
		shell.Dir, shell.Env = dir, []string{"PATH=" + dir + ":" + os.Getenv("PATH")}
		if got, err := shell.CombinedOutput(); err != nil || string(got) != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}
