//go:build linux

package ssh

import (
	"archive/tar"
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

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// thisMachine runs commands where the test does.
type thisMachine struct{ node.Absent }

func (thisMachine) Run(ctx context.Context, command node.Command) error {
	program := exec.CommandContext(ctx, command.Args[0], command.Args[1:]...)
	program.Stdin, program.Stdout, program.Stderr = command.Stdin, command.Stdout, command.Stderr
	return program.Run()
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
	const asked = "--no-pager --since=@1000 --unit=kubelet.service --unit=containerd.service --unit=k0s*.service --unit=k3s*.service --unit=kindlike-*"
	for limit, want := range map[int64]string{1000: asked + "\nolder\nnewest\n", 10: "newest\n"} {
		var got strings.Builder
		err := hostLogs{Node: thisMachine{}, since: dir + "/claim", journalLimit: limit}.writeUnits(t.Context(), &got, nil)
		if err != nil || got.String() != want {
			t.Errorf("within %d bytes, got %q, %v", limit, got.String(), err)
		}
	}
	writeAt(t, 1000, dir+"/journalctl", "#!/bin/sh\nexit 1\n")
	if (hostLogs{Node: thisMachine{}, since: dir + "/claim", journalLimit: 10}).writeUnits(t.Context(), io.Discard, nil) == nil {
		t.Error("a failure of journalctl was passed over")
	}
}

func TestAHostGivesTheNewestLogsOfTheClustersPods(t *testing.T) {
	dir := t.TempDir()
	writeAt(t, 1000, dir+"/claim", "")
	for name, second := range map[string]int64{
		"pods/earlier/0.log": 999, "pods/a/0.log": 1001, "pods/b c/0.log": 1002, "pods/d/0.log": 1003, "pods/d/0.log.gz": 1004, "auth.log": 1005,
	} {
		writeAt(t, second, dir+"/log/"+name, "0123456789")
	}
	for limit, want := range map[int64][]string{
		99: {"log/pods/d/0.log", "log/pods/b c/0.log", "log/pods/a/0.log"},
		25: {"log/pods-left-out.txt", "log/pods/d/0.log", "log/pods/b c/0.log"},
		5:  {"log/pods-left-out.txt"},
	} {
		archive, err := hostLogs{Node: thisMachine{}, since: dir + "/claim", podsLimit: limit}.readPods(t.Context(), dir+"/log")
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
