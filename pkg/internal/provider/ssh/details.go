package ssh

import (
	"context"
	"encoding/json"
	"io"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// WriteDetails writes the host's facts as JSON.
func (h *remote) WriteDetails(ctx context.Context, w io.Writer) error {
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
func (h *remote) Environ(ctx context.Context) ([]string, error) {
	environ, err := node.Output(ctx, h, "cat", "/proc/self/environ")
	return strings.Split(environ, "\x00"), node.WithoutCommand(err)
}

// ForeignImages returns the names of the images that the host's own containerd had before the cluster.
func (h *remote) ForeignImages(ctx context.Context) ([]string, error) {
	data, err := h.ReadFile(ctx, protocol.InstallManifestFile)
	if err != nil {
		return nil, err
	}
	manifest, err := format.Decode[protocol.InstallManifest](protocol.InstallManifestFile, data, manifestFormat)
	return manifest.Images, err
}
