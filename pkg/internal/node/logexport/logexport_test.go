package logexport

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// fakeNode is a node that says the same everywhere.
type fakeNode struct {
	node.Absent
	says    string
	environ []string
	files   map[string]string
	readErr error
}

func (g fakeNode) WriteConsole(_ context.Context, w io.Writer) error {
	_, err := io.WriteString(w, "console")
	return err
}

func (g fakeNode) WriteDetails(ctx context.Context, w io.Writer) error { return g.WriteConsole(ctx, w) }

func (g fakeNode) Environ(context.Context) ([]string, error) { return g.environ, nil }

func (g fakeNode) Run(_ context.Context, command node.Command) error {
	_, err := io.WriteString(command.Stdout, g.says)
	return err
}

func (g fakeNode) ReadTree(context.Context, string) (io.ReadCloser, error) {
	return tarstream.Reader([]tarstream.File{{Path: "log/pods/0.log", Data: []byte(g.says)}}), nil
}

func (g fakeNode) ReadFile(_ context.Context, path string) ([]byte, error) {
	if content, found := g.files[path]; found {
		return []byte(content), g.readErr
	}
	return nil, fs.ErrNotExist
}

// export returns the files by their paths, and fails if any has a marker.
func export(t *testing.T, nodes ...Node) map[string]string {
	dir, files := t.TempDir(), map[string]string{}
	if err := Export(t.Context(), dir, nodes, nil, nil); err != nil {
		t.Fatal(err)
	}
	if err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		files[path] = string(data)
		if strings.Contains(files[path], "marker") {
			t.Errorf("%s has %s", path, data)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return files
}

func TestNoNodesSecretsAreInAnyNodesLogs(t *testing.T) {
	const says = "marker-env marker/proxy marker-old marker-login marker-patch marker-k3s marker-flag " +
		"abcdef.marker0123456789 kept.example:1 localhost"
	environ := []string{"https_proxy=me:marker-old@kept.example:1", "B=localhost"}
	holder := fakeNode{Absent: "a", says: says, environ: environ, files: map[string]string{
		nodefiles.EnvPath:              "A=\"marker-env\"\nNO_PROXY=\"localhost\"\n",
		nodefiles.ProxyPath:            "HTTP_PROXY=\"http://me:marker%2Fproxy@kept.example:1\"\n",
		nodefiles.CredentialsPath:      `{"auths": {"r": {"username": "me", "password": "marker-login"}}}`,
		containerdconfig.Path:          "[registry.configs.r.auth]\npassword = 'marker-patch'",
		"/etc/rancher/k3s/config.yaml": "token: marker-k3s",
		"/kind/kubeadm.conf":           "a: b\n---\nextraArgs: [{name: client-secret, value: marker-flag}]",
	}}
	files := export(t, holder, fakeNode{Absent: "b", says: says})
	for _, path := range []string{"a/journal.log", "b/kubelet.log", "b/pods/0.log"} {
		if !strings.HasSuffix(files[path], " kept.example:1 localhost") {
			t.Errorf("%s has %q", path, files[path])
		}
	}
}

type fakeHost struct{ fakeNode }

func (fakeHost) WriteJournal(_ context.Context, w io.Writer, units ...string) error {
	_, err := io.WriteString(w, "chosen from "+strings.Join(units, " "))
	return err
}

func TestAHostChoosesFromItsJournal(t *testing.T) {
	files := export(t, fakeHost{fakeNode{Absent: "a", says: "everything"}})
	if files["a/journal.log"] != "chosen from " || files["a/containerd.log"] != "chosen from containerd.service" {
		t.Errorf("got %q", files)
	}
}

func TestOnlyTheUserCanReadAHostsLogs(t *testing.T) {
	fresh, used := filepath.Join(t.TempDir(), "logs"), t.TempDir()
	if err := Export(t.Context(), used, []Node{fakeNode{Absent: "a"}}, nil, nil); err != nil {
		t.Fatal(err)
	}
	for dir, checked := range map[string]string{fresh: fresh, used: filepath.Join(used, "a")} {
		if err := Export(t.Context(), dir, []Node{fakeHost{fakeNode{Absent: "a"}}}, nil, nil); err != nil {
			t.Fatal(err)
		}
		if err := filepath.Walk(checked, func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has the mode %v", path, info.Mode())
			}
			return err
		}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestANodeWhoseSecretsCannotBeReadGivesNoLogs(t *testing.T) {
	files := export(t, fakeNode{
		Absent: "a", says: "marker-env",
		files: map[string]string{nodefiles.EnvPath: `A="marker-env"`}, readErr: errors.New("cut off"),
	})
	if !strings.Contains(files["a/journal.log"], "cut off") || files["a/serial.log"] != "console" {
		t.Errorf("got %q", files)
	}
}
