//go:build linux

package ssh

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// thisMachine runs commands where the test does.
type thisMachine struct{ node.Absent }

func (thisMachine) Run(ctx context.Context, command node.Command) error {
	binary := exec.CommandContext(ctx, command.Args[0], command.Args[1:]...)
	binary.Stdin, binary.Stdout, binary.Stderr = command.Stdin, command.Stdout, command.Stderr
	return binary.Run()
}

func writeAt(t *testing.T, second int64, path, content string) {
	err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755),
		os.Chtimes(path, time.Time{}, time.Unix(second, 0)))
	if err != nil {
		t.Fatal(err)
	}
}

func TestAHostGivesTheEndOfTheClustersJournal(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	writeAt(t, 1000, dir+"/claim", "")
	writeAt(t, 1000, dir+"/journalctl", "#!/bin/sh\necho \"$@\"\necho older\necho newest\n")
	matches := (&member{claim: &claim{Service: "own.service"}}).unitMatches(nil)
	logs := hostLogs{Node: thisMachine{}, since: dir + "/claim"}
	const asked = "--no-pager --since=@1000 --unit=own.service --unit=containerd.service --unit=kindlike-*"
	for limit, want := range map[int64]string{1000: asked + "\nolder\nnewest\n", 10: "newest\n"} {
		var got strings.Builder
		logs.journalLimit = limit
		err := logs.writeJournal(t.Context(), &got, matches...)
		if err != nil || got.String() != want {
			t.Errorf("within %d bytes, got %q, %v", limit, got.String(), err)
		}
	}
	writeAt(t, 1000, dir+"/journalctl", "#!/bin/sh\nexit 1\n")
	if logs.writeJournal(t.Context(), io.Discard) == nil {
		t.Error("a failure of journalctl was passed over")
	}
}

func TestAHostGivesTheNewestLogsOfTheClustersPods(t *testing.T) {
	dir := t.TempDir()
	writeAt(t, 1000, dir+"/claim", "")
	for name, second := range map[string]int64{
		"pods/earlier/0.log": 999, "pods/a/0.log": 1001, "pods/b c/0.log": 1002, "pods/d/0.log": 1003,
		"pods/d/0.log.gz": 1004, "auth.log": 1005,
	} {
		writeAt(t, second, dir+"/log/"+name, "0123456789")
	}
	for limit, want := range map[int64][]string{
		99: {"log/pods/d/0.log", "log/pods/b c/0.log", "log/pods/a/0.log"},
		25: {"log/pods-left-out.txt", "log/pods/d/0.log", "log/pods/b c/0.log"},
		5:  {"log/pods-left-out.txt"},
	} {
		logs := hostLogs{Node: thisMachine{}, since: dir + "/claim", podsLimit: limit}
		archive, err := logs.readPods(t.Context(), dir+"/log")
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for entries := tar.NewReader(archive); err == nil; {
			var header *tar.Header
			header, err = entries.Next()
			if err == nil {
				got = append(got, header.Name)
			}
		}
		if !errors.Is(err, io.EOF) || !slices.Equal(got, want) {
			t.Errorf("within %d bytes, got %q, %v", limit, got, err)
		}
		_ = archive.Close()
	}
}

func TestTheFactsScriptPrintsTheKeysThatTheChecksRead(t *testing.T) {
	dir := t.TempDir()
	// With only these, the script asks none of this machine's services.
	for _, name := range []string{"cp", "sed", "sort", "stat"} {
		binary, err := exec.LookPath(name)
		if err := errors.Join(err, os.Symlink(binary, filepath.Join(dir, name))); err != nil {
			t.Fatal(err)
		}
	}
	script := exec.CommandContext(t.Context(), "sh", "-s", dir, dir)
	script.Env = []string{"PATH=" + dir}
	script.Stdin = bytes.NewReader(embedded.Read("host/facts.sh"))
	output, err := script.Output()
	f := parseFacts(string(output))
	if err != nil || !f.hasForeign("cp") || !f.has("kubernetes", dir) || f.number("memory-kb") == 0 {
		t.Errorf("got %v from:\n%s", err, output)
	}
}
