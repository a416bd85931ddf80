package ssh

import (
	"context"
	"encoding/json"
	"io"
	"path"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// WriteConsole writes the kernel's messages.
func (h *Host) WriteConsole(ctx context.Context, w io.Writer) error {
	return h.Run(ctx, node.Command{Args: []string{"journalctl", "--dmesg", "--no-pager"}, Stdout: w, Stderr: w})
}

// WriteDetails writes the host's facts as JSON.
func (h *Host) WriteDetails(ctx context.Context, w io.Writer) error {
	found, err := h.gatherFacts(ctx, "/var/lib")
	if err != nil {
		return err
	}
	// It may hold passwords in a form that is not recognised.
	delete(found.values, "containerd-config")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(found.values)
}

// Environ returns the variables that the host gives our commands.
func (h *Host) Environ(ctx context.Context) ([]string, error) {
	environ, err := node.Output(ctx, h, "cat", "/proc/self/environ")
	return strings.Split(environ, "\x00"), node.WithoutCommand(err)
}

// ReadTree returns a tar archive of the pods' logs in dir. The rest is the host's own business.
func (h *Host) ReadTree(ctx context.Context, dir string) (io.ReadCloser, error) {
	archive, w := io.Pipe()
	args := []string{"tar", "--create", "--ignore-failed-read", "--file=-", "--directory", path.Dir(dir), path.Base(dir) + "/pods", path.Base(dir) + "/containers"}
	go func() { w.CloseWithError(h.Run(ctx, node.Command{Args: args, Stdout: w})) }()
	return archive, nil
}

// DirectName is the host's name or address if this machine connects to it with nothing in between, and otherwise "".
func (h *Host) DirectName(ctx context.Context) string {
	if client, _, err := h.connection(ctx); err == nil && client.Direct {
		return client.Hostname
	}
	return ""
}
