package podnetwork

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestAJoiningNodesAgentImageGetsTheDaemonSetsName(t *testing.T) {
	const desired, other = agentRepository + "1a", agentRepository + "1ab"
	const ctr = "#!/bin/sh\nif [ $2 = list ]; then printf '%s\\n' busybox $IMAGES; else echo \"$@\" >&2; fi\n"
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "ctr"), []byte(ctr), 0o755); err != nil {
		t.Fatal(err)
	}
	for images, want := range map[string]string{
		other + " " + desired: "had\n",
		other:                 "images tag " + other + " " + desired + "\n",
		"":                    "",
	} {
		script := exec.CommandContext(t.Context(), "sh", "-ec", aliasScript, "sh", desired, agentRepository)
		script.Env = []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "IMAGES=" + images}
		if got, err := script.CombinedOutput(); err != nil || string(got) != want {
			t.Errorf("with %q: got %q, %v", images, got, err)
		}
	}
}
