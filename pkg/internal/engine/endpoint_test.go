package engine

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	dockerconfig "github.com/docker/cli/cli/config"
	"github.com/docker/docker/client"
)

func TestEndpointFollowsTheDockerCommand(t *testing.T) {
	dir := t.TempDir()
	defer dockerconfig.SetDir(dockerconfig.Dir())
	dockerconfig.SetDir(dir)
	files := map[string]string{"config.json": `{"currentContext": "desktop"}`}
	for _, name := range []string{"desktop", "colima"} {
		path := fmt.Sprintf("contexts/meta/%x/meta.json", sha256.Sum256([]byte(name)))
		files[path] = `{"Endpoints": {"docker": {"Host": "unix:///` + name + `.sock"}}}`
	}
	for name, content := range files {
		if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, test := range []struct{ host, context, want string }{
		{"", "", "unix:///desktop.sock"},
		{"", "colima", "unix:///colima.sock"},
		{"", "default", client.DefaultDockerHost},
		{"ssh://me@engine.example", "colima", "ssh://me@engine.example"},
		{"", "missing", ""},
	} {
		t.Setenv("DOCKER_HOST", test.host)
		t.Setenv("DOCKER_CONTEXT", test.context)
		got, _, err := endpoint()
		if _, problem := errors.AsType[*Problem](err); got != test.want || problem != (test.want == "") {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}
