package images

import (
	"io/fs"
	"os"
	"strings"
	"testing"
)

func TestTheAgentIsEmbeddedWithoutItsTests(t *testing.T) {
	err := fs.WalkDir(os.DirFS("."), "agent", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		forTests := strings.HasSuffix(name, "_test.go") || strings.HasPrefix(name, "agent/nettest/")
		if _, err := fs.Stat(Files, name); (err == nil) == forTests {
			t.Errorf("%s is embedded: %v; rename the file, or change the patterns in images.go", name, err == nil)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
