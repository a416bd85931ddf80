//go:build linux

package ssh

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

func TestAStopThatWasCutOffIsEndedAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	killAll := filepath.Join(dir, "killall")
	// Like the real one, it has children. It goes on when its input ends.
	if err := os.WriteFile(killAll, []byte("#!/bin/sh\necho began\ncat | cat\necho landed\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	begin := func(marker string) (finish func() string) {
		stop := exec.CommandContext(t.Context(), "sh", "-ec", stopScript, "sh", marker, "10", killAll)
		input, _ := stop.StdinPipe()
		pipe, _ := stop.StdoutPipe()
		if err := stop.Start(); err != nil {
			t.Fatal(err)
		}
		output := bufio.NewReader(pipe)
		if line, err := output.ReadString('\n'); err != nil {
			t.Fatalf("the stop printed %q: %v", line, err)
		}
		return func() string {
			_ = input.Close()
			rest, _ := io.ReadAll(output)
			_ = stop.Wait()
			return string(rest)
		}
	}
	marker := filepath.Join(dir, "stopped")
	own, other := begin(marker), begin(filepath.Join(dir, "other"))
	end := exec.CommandContext(t.Context(), "sh", "-ec", endEarlierStop, "sh", marker)
	if output, err := end.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if own, other := own(), other(); own != "" || other != "landed\n" {
		t.Errorf("the stop went on to print %q, and an unrelated process %q", own, other)
	}
}

func TestPodsOutlastTheContext(t *testing.T) {
	for _, left := range []time.Duration{-time.Minute, 0, 90500 * time.Millisecond, time.Hour} {
		deadline := time.Now().Add(left)
		ctx, cancel := context.WithDeadline(t.Context(), deadline)
		grace := time.Duration(graceSeconds(ctx)) * time.Second
		if grace <= max(time.Until(deadline), 0) || grace > max(left, 0)+2*time.Second {
			t.Errorf("with %v left, pods get %v", left, grace)
		}
		cancel()
	}
}
