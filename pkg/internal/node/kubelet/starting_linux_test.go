package kubelet

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestStartingPodsAreRecentAndHaveHadNoContainer(t *testing.T) {
	dir, longAgo := t.TempDir(), time.Now().Add(-time.Hour)
	var err error
	for _, made := range []string{"just-begun", "mounted/containers", "running/containers/web", "stuck/containers"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(dir, made), 0o755))
	}
	if err := errors.Join(err, os.Chtimes(filepath.Join(dir, "stuck"), longAgo, longAgo)); err != nil {
		t.Fatal(err)
	}
	for pods, want := range map[string][]string{dir: {"just-begun", "mounted"}, dir + "/missing": nil} {
		output, err := exec.CommandContext(t.Context(), "sh", "-ec", startingScript.Source, "sh", pods).Output()
		if got := slices.Sorted(strings.FieldsSeq(string(output))); err != nil || !slices.Equal(got, want) {
			t.Errorf("in %s: got %q and %v, want %q", pods, got, err, want)
		}
	}
}
