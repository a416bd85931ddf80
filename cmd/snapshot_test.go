//go:build unix

package cmd

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/opencontainers/go-digest"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// storeSnapshot writes a snapshot of the cluster "dev", which has three control planes and a worker.
func storeSnapshot(t *testing.T, name string) {
	const objects = "some objects"
	sum := digest.FromString(objects)
	created := time.Now().Add(-245 * time.Hour).Format(time.RFC3339)
	description := `{"formatVersion": 1, "name": "` + name + `", "created": "` + created + `",
		"kubernetesVersion": "v1.34.3", "objects": {"digest": "` + sum.String() + `", "size": 12},
		"config": {"name": "dev", "nodes": [{}, {}, {}, {"role": "worker"}]}}`
	dir := filepath.Join(os.Getenv("KINDLIKE_DATA_DIR"), name+".snapshot")
	check(t, os.MkdirAll(dir, 0o700),
		os.WriteFile(filepath.Join(dir, "snapshot.json"), []byte(description), 0o600),
		os.WriteFile(filepath.Join(dir, sum.Encoded()), []byte(objects), 0o600))
}

func TestSnapshotCommands(t *testing.T) {
	inEmptyHome(t)
	storeSnapshot(t, "one")
	storeSnapshot(t, "two")
	for _, line := range []string{"delete snapshot ", "export snapshot "} {
		checkCompletion(t, line, "one two")
	}
	checkCompletion(t, "delete snapshot one ", "two")
	const table = `NAME   CLUSTER   DISTRIBUTION   VERSION   VOLUMES   IMAGES   SIZE   AGE
one    dev       kubeadm        v1.34.3   0         0        12B    10d
`
	for _, test := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{"get snapshots", 0, table, ""},
		{"get snapshots -o name", 0, "one\ntwo\n", ""},
		{"get snapshots -o json", 0, `"kubernetesVersion": "v1.34.3"`, ""},
		{"__complete reset cluster --snapshot o", 0, "one\ntwo\n:0", "Completion ended"},
		{"export snapshot one -", 0, "\x28\xb5\x2f\xfd", `Exported snapshot "one"`},
		{"export snapshot one one.file", 0, "", `Exported snapshot "one"`},
		{"export snapshot onw one.file", 1, "", `did you mean "one"?`},
		{"export snapshot one", 1, "", "name a snapshot and a file"},
		{"reset cluster --snapshot ./one.file", 1, "", "no Docker engine"},
		{"reset cluster --snapshot ./missing", 1, "", "path of an exported one"},
		{"reset cluster --snapshot ./", 1, "", "is a directory; give the name"},
		{"reset cluster --snapshot one.fil", 1, "", `no file one.fil, and snapshot "one.fil" does not exist`},
		{"reset cluster --snapshot=", 1, "", "path of an exported one"},
		{"reset cluster dev", 1, "", "--name dev"},
		{"create snapshot", 1, "", "one name"},
		{"create snapshot one", 1, "", "already exists"},
		{"create cluster --from-snapshot=", 1, "", "path of an exported one"},
		{"delete snapshot", 1, "", "at least one snapshot"},
		{"delete snapshot one missing two", 1, "", "Deleted snapshot \"two\".\nERROR: snapshot \"missing\" does not exist"},
		{"get snapshots", 0, "", "No snapshots found."},
	} {
		status, stdout, stderr := runCommand(t, "", strings.Fields(test.args)...)
		has := func(got, want string) bool { return strings.Contains(got, want) && (got == "") == (want == "") }
		if status != test.status || !has(stdout, test.stdout) || !has(stderr, test.stderr) {
			t.Errorf("kindlike %s: status %d, stdout %q, stderr %q", test.args, status, stdout, stderr)
		}
	}
}

func TestADamagedSnapshotHidesNoOthers(t *testing.T) {
	inEmptyHome(t)
	storeSnapshot(t, "good")
	check(t, os.Mkdir(filepath.Join(os.Getenv("KINDLIKE_DATA_DIR"), "bad.snapshot"), 0o700))
	stdout, stderr := runFailing(t, "", "get snapshots -o name")
	if stdout != "good\n" || !strings.Contains(stderr, "kindlike delete snapshot bad") {
		t.Errorf("got %q, %q", stdout, stderr)
	}
}

func TestFlagsThatAreNotGivenLeaveTheConfigToASnapshot(t *testing.T) {
	inEmptyHome(t)
	const port = `"extraPortMappings":[{"containerPort":80,"hostPort":8080,"listenAddress":"127.0.0.1","protocol":"TCP"}]`
	for args, want := range map[string]string{
		"--image x":      `{"name":"kind"}`,
		"--workers 1":    `{"name":"kind","nodes":[{"role":"control-plane"},{"role":"worker"}]}`,
		"--port 8080:80": `{"name":"kind","nodes":[{` + port + `}]}`,
	} {
		var flags configFlags
		a := &app{}
		c := group("cluster", "")
		c.SetContext(t.Context())
		flags.addSizeFlags(c)
		a.addCreateFlags(c, &flags, &cluster.CreateOptions{})
		check(t, c.ParseFlags(strings.Fields(args)))
		desired, err := a.loadConfig(c, &flags, time.Minute)
		check(t, err)
		if got, err := json.Marshal(desired); string(got) != want {
			t.Errorf("%s: got %s, %v", args, got, err)
		}
	}
}

func TestAFileIsReplacedWholeOrNotAtAll(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, os.WriteFile("file", []byte("old"), 0o644), os.Symlink("file", "link"))
	for _, test := range []struct {
		failure error
		want    string
	}{{errors.New("cut off"), "old"}, {nil, "new"}} {
		err := replaceFile("link", func(w io.Writer) error {
			_, err := io.WriteString(w, "new")
			return errors.Join(err, test.failure)
		})
		got, _ := os.ReadFile("file")
		left, _ := filepath.Glob("*")
		if !errors.Is(err, test.failure) || string(got) != test.want || !slices.Equal(left, []string{"file", "link"}) {
			t.Errorf("%+v: got %v, %q, and the files %q", test, err, got, left)
		}
	}
	if info, err := os.Stat("file"); err != nil || info.Mode() != 0o600 {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestABadPlaceIsRefusedBeforeTheWork(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, os.WriteFile("kept", nil, 0o400), syscall.Mkfifo("pipe", 0o600))
	for path, want := range map[string]string{
		"":                       "name is empty",
		".":                      "is a directory",
		"pipe":                   "not a regular file",
		"kept":                   "read-only",
		"kept/file":              "cannot write kept/file: not a directory",
		"missing/":               "cannot write missing/: no such file",
		strings.Repeat("a", 300): "too long",
	} {
		err := replaceFile(path, func(io.Writer) error { return errors.New("the work began") })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", path, err)
		}
	}
}

func TestADifferenceIsListedAndCounted(t *testing.T) {
	d := cluster.Difference{
		Discarded: []string{
			"clusterroles shop", "configmaps default/shop", "configmaps shop/a", "namespaces empty", "namespaces shop",
			"pods shop/web", "pods shopping/web",
		},
		DiscardedVolumes: []string{"shop/data"},
		Restored:         []string{"configmaps kube-system/coredns"},
		RestoredVolumes:  []string{"db/a", "db/b"},
		Restarted:        []string{"pods db/db-0"},
	}
	const want = `A reset of cluster "dev" would make these changes.
Discard:
  the data of volume shop/data
  clusterroles shop
  configmaps default/shop
  namespaces empty
  namespaces shop, with 2 objects
  pods shopping/web
Restore:
  the data of volume db/a
  the data of volume db/b
  configmaps kube-system/coredns
Restart:
  pods db/db-0
`
	if diff := cmp.Diff(want, describeDifference("dev", d, false)); diff != "" {
		t.Error(diff)
	}
	if all := describeDifference("dev", d, true); !strings.Contains(all, strings.Join(d.Discarded, "\n  ")) {
		t.Errorf("the whole list is %s", all)
	}
	const counts = "7 objects discarded, 1 volume discarded, 1 object restored, 2 volumes restored, 1 pod restarted"
	if got := countDifference(d); got != counts {
		t.Errorf("got %q", got)
	}
}

func TestAResetOnHostsShowsTheDifferenceAndNeedsConsent(t *testing.T) {
	var stderr strings.Builder
	a := &app{stderr: &stderr}
	a.startDisplay(t.Context())
	err := a.confirmReset(t.Context(), "lab", cluster.Difference{DiscardedVolumes: []string{"shop/data"}})
	if err == nil || !strings.Contains(err.Error(), "pass --yes") || !strings.Contains(stderr.String(), "shop/data") {
		t.Errorf("got %v, %q", err, &stderr)
	}
}
