package ssh

import (
	"context"
	"encoding/json"
	"io"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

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

// directName is the host's name or address if this machine connects to it with nothing in between, and otherwise "".
func (h *Host) directName(ctx context.Context) string {
	if client, _, err := h.connection(ctx); err == nil && client.Direct {
		return client.Hostname
	}
	return ""
}
