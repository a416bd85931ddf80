package tarstream

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestEachKindOfEntry(t *testing.T) {
	local := filepath.Join(t.TempDir(), "local")
	if err := os.WriteFile(local, []byte("from disk"), 0o600); err != nil {
		t.Fatal(err)
	}
	for want, file := range map[string]File{
		`0 etc/a 644 "text" "" map[]`:        {Path: "/etc/a", Mode: 0o644, Data: []byte("text")},
		`0 b 755 "from disk" "" map[]`:       {Path: "b", Mode: 0o755, From: local},
		`2 sh 777 "" "busybox" map[]`:        {Path: "sh", Link: "busybox"},
		`5 tmp 1777 "" "" map[]`:             {Path: "/tmp", Mode: fs.ModeDir | fs.ModeSticky | 0o777},
		`0 c 0 "" "" map[SCHILY.xattr.a:on]`: {Path: "c", PAX: map[string]string{"SCHILY.xattr.a": "on"}},
	} {
		stream := Reader([]File{file})
		defer stream.Close()
		archive := tar.NewReader(stream)
		h, err := archive.Next()
		if err != nil {
			t.Fatal(err)
		}
		data, err := io.ReadAll(archive)
		got := fmt.Sprintf("%c %s %o %q %q %v", h.Typeflag, h.Name, h.Mode, data, h.Linkname, h.PAXRecords)
		if got != want || err != nil || h.Uid != 0 || !h.ModTime.Equal(epoch) {
			t.Errorf("got %s of user %d from %v, %v; want %s", got, h.Uid, h.ModTime, err, want)
		}
	}
}

func TestAMissingFileFailsTheReader(t *testing.T) {
	_, err := io.ReadAll(Reader([]File{{Path: "a", From: filepath.Join(t.TempDir(), "missing")}}))
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestAFileDoesNotPrintItsContent(t *testing.T) {
	if got := fmt.Sprintf("%+v", File{Path: "ca.key", Data: []byte("secret")}); got != "ca.key" {
		t.Errorf("got %s", got)
	}
}
