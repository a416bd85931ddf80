package imagearchive

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestSkeletonHasEveryDirectoryAndPrivateFileAsItWas(t *testing.T) {
	var rootFS, skeleton bytes.Buffer
	archive := tar.NewWriter(&rootFS)
	for _, header := range []tar.Header{
		{Name: "./", Typeflag: tar.TypeDir, Mode: 0o755},
		{Name: "usr/bin/server", Mode: 0o755, Size: 1},
		{Name: "home/app/key", Mode: 0o600, Uid: 7, Size: 1},
		{Name: "home/app", Typeflag: tar.TypeDir, Mode: 0o700, Uid: 7},
		{Name: "bin", Typeflag: tar.TypeSymlink, Linkname: "usr/bin"},
		{Name: "./tmp/", Typeflag: tar.TypeDir, Mode: 0o1777},
	} {
		if err := archive.WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
		if _, err := archive.Write([]byte("x")[:header.Size]); err != nil {
			t.Fatal(err)
		}
	}
	if err := writeSkeleton(&skeleton, &rootFS); err != nil {
		t.Fatal(err)
	}
	var got []string
	entries := tar.NewReader(&skeleton)
	for header, err := entries.Next(); err == nil; header, err = entries.Next() {
		content, _ := io.ReadAll(entries) // A short read shows below.
		got = append(got, fmt.Sprintf("%s %o %d %q", header.Name, header.Mode, header.Uid, content))
	}
	want := []string{
		`home/ 755 0 ""`, `home/app 700 7 ""`, `home/app/key 600 7 "x"`,
		`./tmp/ 1777 0 ""`, `usr/ 755 0 ""`, `usr/bin/ 755 0 ""`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
