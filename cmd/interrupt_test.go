//go:build unix

package cmd

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// failureOf returns what a command that must fail says.
func failureOf(ctx context.Context, t *testing.T, stdin io.Reader, args string) string {
	var stderr strings.Builder
	if status := (&app{stdin: stdin, stdout: io.Discard, stderr: &stderr}).run(ctx, strings.Fields(args)); status != 1 {
		t.Errorf("kindlike %s: status %d", args, status)
	}
	return stderr.String()
}

func TestASilentPipeIsLeftAtCtrlCOrTheTimeout(t *testing.T) {
	inEmptyHome(t)
	for args, want := range map[string]string{
		"create cluster --config -":              "interrupted",
		"apply --config -":                       "interrupted",
		"doctor --config -":                      "interrupted",
		"create cluster --config - --timeout 5s": "has not ended after 5s",
	} {
		synctest.Test(t, func(t *testing.T) {
			stdin, writer := io.Pipe()
			defer writer.Close()
			ctx, cancel := context.WithTimeoutCause(t.Context(), 10*time.Second, errors.New("interrupted"))
			defer cancel()
			began := time.Now()
			if said := failureOf(ctx, t, stdin, args); !strings.Contains(said, want) || time.Since(began) > 11*time.Second {
				t.Errorf("kindlike %s: said %q after %v", args, said, time.Since(began))
			}
		})
	}
}

func TestCtrlCEndsTheReadingOfAFIFO(t *testing.T) {
	inEmptyHome(t)
	fifo := filepath.Join(t.TempDir(), "cluster.yaml")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, interrupt := context.WithCancelCause(t.Context())
	go func() {
		// This returns once the command has opened the other end.
		writer, err := os.OpenFile(fifo, os.O_WRONLY, 0)
		interrupt(errors.Join(errors.New("interrupted"), err))
		<-t.Context().Done()
		_ = writer.Close()
	}()
	if said := failureOf(ctx, t, nil, "create cluster --config "+fifo); said != "ERROR: interrupted\n" {
		t.Errorf("said %q", said)
	}
}

func TestTheTimeoutCoversADownloadOfManifests(t *testing.T) {
	inEmptyHome(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "# more to come\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	config := "kind: Cluster\napiVersion: kindlike/v1alpha1\nmanifests: [" + server.URL + "/a.yaml]"
	said := failureOf(t.Context(), t, strings.NewReader(config), "create cluster --config - --timeout 1s")
	// On a busy machine, the time may be up before the download begins.
	if !strings.Contains(said, "timed out after 1s") || strings.Contains(said, "raise") {
		t.Errorf("said %q", said)
	}
}
