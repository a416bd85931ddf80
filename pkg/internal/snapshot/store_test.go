package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/kindlike/kindlike/pkg/config"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func newStore(t *testing.T) Store { return Store{Dir: filepath.Join(t.TempDir(), "store")} }

func blobOf(content string) Blob {
	return Blob{Digest: digest.FromString(content), Size: int64(len(content))}
}

func describing(objects string) Snapshot {
	state := State{Objects: blobOf(objects)}
	return Snapshot{FormatVersion: 1, Name: "s", Config: &config.Cluster{Name: "c"}, State: state}
}

func drafted(t *testing.T, s Store, name string, contents ...string) *Draft {
	draft := must(s.Begin(t.Context(), name))
	t.Cleanup(draft.Close)
	for _, content := range contents {
		must(draft.WriteBlob(t.Context(), copyOf(strings.NewReader(content))))
	}
	return draft
}

func take(t *testing.T, s Store, name, objects string) {
	draft := drafted(t, s, name, objects)
	check(draft.Commit(describing(objects)))
	draft.Close()
}

func wantBlob(t *testing.T, from Reader, content string) {
	t.Helper()
	var got bytes.Buffer
	if err := from.ReadBlob(t.Context(), blobOf(content), &got); err != nil || got.String() != content {
		t.Errorf("read %d of %d bytes: %v", got.Len(), len(content), err)
	}
}

func wantStored(t *testing.T, s Store, name, content string) {
	t.Helper()
	opened := must(s.Open(t.Context(), name))
	defer opened.Close()
	wantBlob(t, opened, content)
}

func wantEntries(t *testing.T, dir string, want ...string) {
	t.Helper()
	got := slices.DeleteFunc(must(fs.Glob(os.DirFS(dir), "*")), func(name string) bool { return name == lockFile })
	if !slices.Equal(got, want) {
		t.Errorf("%s has %q, want %q", dir, got, want)
	}
}

func dataPath(s Store, name string) string {
	return filepath.Join(s.path(name), blobOf("data").file())
}

func TestDefaultStore(t *testing.T) {
	t.Setenv("XDG_DATA_HOME", "/data")
	for variable, want := range map[string]string{"": "/data/kindlike/snapshots", "/own": "/own"} {
		t.Setenv(DirVariable, variable)
		if got := must(DefaultStore()).Dir; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestNamesAreNeverPaths(t *testing.T) {
	s := newStore(t)
	for _, name := range []string{"", ".", "..", "../a", "a/b", "/a", "A", "-a", "a\n", strings.Repeat("a", 64)} {
		_, beginErr := s.Begin(t.Context(), name)
		_, openErr := s.Open(t.Context(), name)
		for _, err := range []error{beginErr, openErr, s.Delete(t.Context(), name)} {
			wantError(t, err, "not a valid snapshot name")
		}
	}
}

func TestNameInUseOrMissing(t *testing.T) {
	s := newStore(t)
	late := drafted(t, s, "seeded", "late")
	take(t, s, "seeded", "first")
	_, err := s.Begin(t.Context(), "seeded")
	if commitErr := late.Commit(describing("late")); !errors.Is(err, ErrExists) || !errors.Is(commitErr, ErrExists) {
		t.Errorf("got %v and %v", err, commitErr)
	}
	late.Close()
	wantStored(t, s, "seeded", "first")
	wantEntries(t, s.Dir, "seeded.snapshot")
	_, err = s.Open(t.Context(), "seedd")
	wantError(t, err, `did you mean "seeded"?`)
	if err := s.Delete(t.Context(), "other"); !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestCommitKeepsExactlyItsBlobsPrivate(t *testing.T) {
	s := newStore(t)
	draft := drafted(t, s, "a", "used", "unused")
	_, err := draft.WriteBlob(t.Context(), func(io.Writer) error { return errors.New("the node is gone") })
	wantError(t, err, "the node is gone")
	wantError(t, draft.Commit(describing("absent")), "was not written")
	wantError(t, draft.Commit(Snapshot{}), "no config")
	check(draft.Commit(describing("used")))
	wantEntries(t, s.path("a"), blobOf("used").file(), descriptionFile)
	check(filepath.Walk(s.Dir, func(path string, info fs.FileInfo, err error) error {
		if info.Mode()&0o077 != 0 {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
		return err
	}))
}

func TestBlobsAreSharedAndOutliveADelete(t *testing.T) {
	s := newStore(t)
	take(t, s, "a", "data")
	take(t, s, "b", "data")
	if !os.SameFile(must(os.Stat(dataPath(s, "a"))), must(os.Stat(dataPath(s, "b")))) {
		t.Error("the blob is stored twice")
	}
	opened := must(s.Open(t.Context(), "a"))
	draft := drafted(t, s, "c")
	if !draft.Has(blobOf("data")) || draft.Has(blobOf("other")) || draft.Has(Blob{Digest: "sha256:../x"}) {
		t.Error("Has is wrong")
	}
	check(s.Delete(t.Context(), "a"))
	check(s.Delete(t.Context(), "b"))
	wantBlob(t, opened, "data")
	opened.Close()
	check(draft.Commit(describing("data")))
	draft.Close()
	wantStored(t, s, "c", "data")
	check(s.Delete(t.Context(), "c"))
	wantEntries(t, s.Dir)
}

func TestDamagedBlobIsReportedAndNotPassedOn(t *testing.T) {
	s := newStore(t)
	take(t, s, "a", "data")
	check(os.WriteFile(dataPath(s, "a"), []byte("date"), 0o600))
	opened := must(s.Open(t.Context(), "a"))
	defer opened.Close()
	wantError(t, opened.ReadBlob(t.Context(), blobOf("data"), io.Discard), `snapshot "a" is damaged`)
	wantError(t, opened.Export(t.Context(), io.Discard), `snapshot "a" is damaged`)
	if drafted(t, s, "b").Has(blobOf("data")) {
		t.Error("a draft took the damaged blob")
	}
	take(t, s, "b", "data")
	wantBlob(t, opened, "data")
	check(os.Remove(dataPath(s, "b")))
	_, err := s.Open(t.Context(), "b")
	wantError(t, err, "is missing")
}

func TestDamagedDescriptionHidesAndLosesNothing(t *testing.T) {
	s := newStore(t)
	for _, name := range []string{"c", "b", "a-1", "a"} {
		take(t, s, name, "data")
	}
	check(os.WriteFile(filepath.Join(s.path("b"), descriptionFile), []byte("{"), 0o600))
	listed, err := s.List()
	wantError(t, err, "kindlike delete snapshot b")
	var names []string
	for _, each := range listed {
		names = append(names, fmt.Sprint(each.Name, " ", each.Size()))
		check(s.Delete(t.Context(), each.Name))
	}
	kept := string(must(os.ReadFile(dataPath(s, "b"))))
	if !slices.Equal(names, []string{"a 4", "a-1 4", "c 4"}) || kept != "data" {
		t.Errorf("listed %q, and kept %q", names, kept)
	}
	check(s.Delete(t.Context(), "b"))
	wantEntries(t, s.Dir)
}

func TestOnlyWhatKilledRunsLeftIsSwept(t *testing.T) {
	s := newStore(t)
	running := drafted(t, s, "running", "data")
	// A process's locks end with it.
	check(drafted(t, s, "killed", "data").dir.lock.Close())
	check(os.Mkdir(filepath.Join(s.Dir, "users"), 0o700))
	check(running.Commit(describing("data")))
	wantEntries(t, s.Dir, "running.snapshot", "users")
}

func TestConcurrentUse(t *testing.T) {
	s := newStore(t)
	var users sync.WaitGroup
	for i := range 6 {
		users.Go(func() {
			name := fmt.Sprint("s", i)
			take(t, s, name, "shared")
			wantStored(t, s, name, "shared")
			check(s.Delete(t.Context(), name))
		})
	}
	users.Wait()
	wantEntries(t, s.Dir)
}

func TestCancelEndsAReadFromASilentInput(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r, w := io.Pipe()
	defer w.Close()
	go func() {
		must(w.Write([]byte(zstdMagic)))
		cancel()
	}()
	if _, err := newStore(t).OpenFile(ctx, r, "FILE"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkWriteAndReadBlob(b *testing.B) {
	const size = 256 << 20
	piece := make([]byte, 32<<10)
	b.SetBytes(size)
	for b.Loop() {
		dir := must(Store{Dir: b.TempDir()}.holdTemporary(b.Context()))
		blob := must(dir.write(b.Context(), func(w io.Writer) error {
			for range size / len(piece) {
				must(w.Write(piece))
			}
			return nil
		}))
		check((&Opened{dir: dir}).ReadBlob(b.Context(), blob, io.Discard))
		dir.release()
	}
}
