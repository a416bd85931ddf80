package embedded

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

func TestTreeHasRelativePathsAndNoTests(t *testing.T) {
	files := Tree("agent")
	if len(files) == 0 {
		t.Fatal("the agent has no files")
	}
	for _, file := range files {
		if strings.HasSuffix(file.Path, "_test.go") || !bytes.Equal(file.Data, Read("agent/"+file.Path)) {
			t.Errorf("%s is a test, or has another file's content", file.Path)
		}
	}
}

func TestKeyDependsOnEveryDirectory(t *testing.T) {
	if both := Key("base", "node"); both == Key("base") || both == Key("node") {
		t.Errorf("%s is also the key of one directory", both)
	}
}

func TestBasePackagesAreOnlyNames(t *testing.T) {
	if got := BasePackages(); !slices.Contains(got, "systemd") || slices.Contains(got, "#") {
		t.Errorf("got %v", got)
	}
}
