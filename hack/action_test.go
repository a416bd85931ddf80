package hack

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// runner runs the GitHub Action's scripts. Its kindlike records each argument in brackets, and fails if $FAIL is one.
type runner struct{ machine }

func newRunner(t *testing.T) runner {
	r := runner{newMachine(t)}
	const kindlike = `#!/bin/sh
printf '[%s]' "$@" >>calls
for word; do [ "$word" != "$FAIL" ] || exit 1; done`
	r.check(os.WriteFile(filepath.Join(r.dir, "bin", "kindlike"), []byte(kindlike), 0o755))
	for _, name := range []string{"xargs", "sha256sum", "cat"} {
		path, err := exec.LookPath(name)
		r.check(err)
		r.check(os.Symlink(path, filepath.Join(r.dir, "bin", name)))
	}
	return r
}

// step returns kindlike's calls, what the script has set for later steps, and whether it succeeded.
func (r runner) step(script string, env ...string) (calls, set string, ok bool) {
	command := exec.Command(filepath.Join(r.dir, "bin", "bash"), "hack/action/"+script)
	command.Dir = r.dir
	command.Env = append([]string{
		"PATH=" + filepath.Join(r.dir, "bin"), "RUNNER_TEMP=.", "GITHUB_OUTPUT=set", "GITHUB_ENV=set", "FAIL=never",
		"NAME=ci", "CONFIG=", "ARGS=", "KUBERNETES_VERSION=", "SNAPSHOT_KEY=a", "IMAGE_KEY=b", "CACHE_KEY=k",
	}, env...)
	err := command.Run()
	take := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(r.dir, name))
		r.check(os.RemoveAll(filepath.Join(r.dir, name)))
		return string(text)
	}
	return take("calls"), take("set"), err == nil
}

func TestTheActionsSnapshotKeyFollowsItsInputs(t *testing.T) {
	r := newRunner(t)
	r.check(os.WriteFile(filepath.Join(r.dir, "c.yaml"), []byte("name: a"), 0o600))
	seen := map[string]bool{}
	for _, input := range []string{"NAME=", "SNAPSHOT_KEY=$(a),\nb=c", "IMAGE_KEY=c", "ARGS=--registry", "CONFIG=c.yaml"} {
		_, set, ok := r.step("snapshot-key.sh", input)
		_, again, _ := r.step("snapshot-key.sh", input)
		if !ok || seen[set] || set != again || len(set) != len("key=kindlike-snapshot-\n")+64 {
			t.Errorf("%q: got %q, and then %q", input, set, again)
		}
		seen[set] = true
	}
	for _, input := range []string{"CONFIG=missing.yaml", "ARGS=--no-wait"} {
		if _, set, ok := r.step("snapshot-key.sh", input); ok {
			t.Errorf("%q: got %q", input, set)
		}
	}
}

func TestTheActionCreatesFromASnapshotOnlyOnAHit(t *testing.T) {
	r := newRunner(t)
	const start = "[create][cluster][--name][ci][--config][][--kubernetes-version][]"
	const fromSnapshot = "[--from-snapshot][./k]"
	for hit, flags := range map[string]string{"": "", "false": "", "true": fromSnapshot} {
		calls, set, ok := r.step("create.sh", "CACHE_HIT="+hit, "ARGS=--volume '$(a) *:/b'")
		wantSet := "KIND_CLUSTER_NAME=ci\nKINDLIKE_ACTION_CACHE_KEY=k\nKINDLIKE_ACTION_CACHE_HIT=" + hit + "\n"
		if !ok || calls != start+flags+"[--volume][$(a) *:/b]" || set != wantSet {
			t.Errorf("hit %q: got %q and %q", hit, calls, set)
		}
	}
}

func TestTheActionSavesOnlyACompleteSnapshotAfterAMiss(t *testing.T) {
	r := newRunner(t)
	const key, both = "KINDLIKE_ACTION_CACHE_KEY=k", "[create][snapshot][ci][export][snapshot][ci][./k]"
	for _, test := range []struct {
		env, calls, set string
		ok              bool
	}{
		{key, both, "key=k\n", true},
		{key + " KINDLIKE_ACTION_CACHE_HIT=true", "", "", true},
		{key + " FAIL=export", both, "", false},
		{"", "", "", false},
	} {
		calls, set, ok := r.step("snapshot-export.sh", strings.Fields(test.env)...)
		stores, _ := filepath.Glob(filepath.Join(r.dir, "kindlike-store.*"))
		if calls != test.calls || set != test.set || ok != test.ok || len(stores) > 0 {
			t.Errorf("%+v: got %q, %q, %v, and the stores %q", test, calls, set, ok, stores)
		}
	}
}
