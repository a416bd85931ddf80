package kubeconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"k8s.io/client-go/tools/clientcmd"
)

const users = `# mine
apiVersion: v1
kind: Config
clusters:
- name: work # careful
  cluster:
    server: https://work.example
    future: kept
contexts:
- name: work
  context:
    cluster: work
    user: me
users:
- name: me
  user:
    token: "007"
current-context: work
`

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func entriesFor(t *testing.T, cluster string) []byte {
	entries, err := FromAdmin([]byte(users), cluster, "https://127.0.0.1:1")
	check(t, err)
	return entries
}

func fileWith(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "config")
	check(t, os.WriteFile(path, []byte(content), 0o640))
	return path
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func TestMergeAndRemoveKeepEverythingElse(t *testing.T) {
	path := fileWith(t, users)
	for range 2 {
		check(t, Merge(t.Context(), path, entriesFor(t, "a")))
	}
	if got := read(t, path); strings.Count(got, "name: kind-a") != 3 || !strings.Contains(got, "current-context: kind-a") {
		t.Errorf("after merging twice:\n%s", got)
	}
	check(t, Remove(t.Context(), path, "a"))
	if got := read(t, path); got != strings.Replace(users, "current-context: work\n", "", 1) {
		t.Errorf("after removing:\n%s", got)
	}
	if info, _ := os.Stat(path); info.Mode() != 0o640 {
		t.Errorf("mode %v", info.Mode())
	}
}

func TestAContextNeedsNoUser(t *testing.T) {
	content := strings.NewReplacer("    user: me\n", "", "current-context: work\n", "").Replace(users)
	path := fileWith(t, content)
	check(t, Merge(t.Context(), path, entriesFor(t, "a")))
	check(t, Remove(t.Context(), path, "a"))
	if got := read(t, path); got != content {
		t.Errorf("got\n%s", got)
	}
}

func TestMergeIntoOtherForms(t *testing.T) {
	const header = "apiVersion: v1\nkind: Config\n"
	for name, test := range map[string]struct{ content, kept string }{
		"empty":         {"", ""},
		"only comments": {"# later\n", "# later"},
		"null lists":    {header + "clusters: null\ncontexts: []\nusers:\npreferences: {colors: true}\n", "colors: true"},
		"JSON": {
			`{"apiVersion": "v1", "kind": "Config", "users": [{"name": "me", "user": {"token": "007"}}]}`, `"007"`,
		},
		"CRLF": {strings.ReplaceAll(users, "\n", "\r\n"), "future: kept"},
	} {
		t.Run(name, func(t *testing.T) {
			path := fileWith(t, test.content)
			check(t, Merge(t.Context(), path, entriesFor(t, "a")))
			config, err := clientcmd.BuildConfigFromFlags("", path)
			if err != nil || config.Host != "https://127.0.0.1:1" || !strings.Contains(read(t, path), test.kept) {
				t.Errorf("%v:\n%s", err, read(t, path))
			}
		})
	}
}

func TestAFileThatWouldLoseSomethingIsLeftAlone(t *testing.T) {
	for _, content := range []string{"clusters: [", "just text", users + "---\n" + users} {
		path := fileWith(t, content)
		if CheckWritable(path) == nil || Merge(t.Context(), path, entriesFor(t, "a")) == nil || read(t, path) != content {
			t.Errorf("%q became %q", content, read(t, path))
		}
	}
}

func TestLinksAndDevicesStayWhatTheyAre(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	check(t, os.Symlink("new/target", link))
	for path, kind := range map[string]os.FileMode{link: os.ModeSymlink, os.DevNull: os.ModeDevice} {
		check(t, CheckWritable(path))
		check(t, Merge(t.Context(), path, entriesFor(t, "a")))
		if info, err := os.Lstat(path); err != nil || info.Mode()&kind == 0 {
			t.Errorf("%s is now %v, %v", path, info, err)
		}
	}
	if info, err := os.Stat(link); err != nil || info.Mode() != 0o600 {
		t.Errorf("the new file: %v, %v", info, err)
	}
}

func TestListsFollowKubectl(t *testing.T) {
	missing, last := filepath.Join(t.TempDir(), "missing"), filepath.Join(t.TempDir(), "last")
	first, second := fileWith(t, string(entriesFor(t, "a"))), fileWith(t, string(entriesFor(t, "a")))
	for want, list := range map[string][]string{last: {missing, last, ""}, first: {"", missing, first, second}} {
		t.Setenv("KUBECONFIG", strings.Join(list, string(os.PathListSeparator)))
		if got, err := Target(""); got != want {
			t.Errorf("%q: got %q, %v", list, got, err)
		}
	}
	t.Setenv("KUBECONFIG", strings.Join([]string{missing, first, second}, string(os.PathListSeparator)))
	check(t, Remove(t.Context(), "", "a"))
	if strings.Contains(read(t, first)+read(t, second), "kind-a") || exists(missing) {
		t.Error("Remove must edit every file, and make none")
	}
}

func TestWritersAtTheSameTimeLoseNothing(t *testing.T) {
	path := fileWith(t, users)
	var writers sync.WaitGroup
	for i := range 16 {
		entries := entriesFor(t, fmt.Sprint(i))
		writers.Go(func() {
			if err := Merge(t.Context(), path, entries); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if config, err := clientcmd.LoadFromFile(path); err != nil || len(config.Contexts) != 17 || exists(path+".lock") {
		t.Errorf("%v:\n%s", err, read(t, path))
	}
}

func TestLocks(t *testing.T) { synctest.Test(t, testLocks) }

func testLocks(t *testing.T) {
	path := fileWith(t, users)
	expectRefusal := func(holder string) {
		err := Merge(t.Context(), path, entriesFor(t, "a"))
		if err == nil || !strings.Contains(err.Error(), "delete "+path+".lock") || read(t, path) != users {
			t.Errorf("with the lock held by %s: %v", holder, err)
		}
	}

	unlock, err := lock(t.Context(), path)
	check(t, err)
	expectRefusal("a live kindlike")
	unlock()

	check(t, os.WriteFile(path+".lock", nil, 0o600))
	expectRefusal("kubectl")

	check(t, os.WriteFile(path+".lock", []byte(lockContent), 0o600))
	if err := Merge(t.Context(), path, entriesFor(t, "a")); err != nil || exists(path+".lock") {
		t.Errorf("the lock of a killed kindlike must be taken over: %v", err)
	}
}
