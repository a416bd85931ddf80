package container

import (
	"context"
	"encoding/json"
	"io"
	"strings"

	"github.com/docker/docker/api/types/container"

	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// The engine can tell these things about a container whether or not it runs.

// WriteConsole writes all that the container has printed.
func (m *machine) WriteConsole(ctx context.Context, w io.Writer) error {
	console, err := m.engine.ContainerLogs(ctx, m.id, container.LogsOptions{ShowStdout: true, ShowStderr: true})
	if err != nil {
		return err
	}
	defer console.Close()
	_, err = io.Copy(w, console)
	return err
}

// WriteDetails writes what "docker inspect" would, without credentials.
func (m *machine) WriteDetails(ctx context.Context, w io.Writer) error {
	details, err := m.inspect(ctx)
	if err != nil {
		return err
	}
	// kind's nodes have the proxies' credentials here, and so do those of earlier versions.
	for i, setting := range details.Config.Env {
		if name, value, _ := strings.Cut(setting, "="); secret.IsProxyVariable(name) {
			public, _ := secret.SplitURL(value)
			details.Config.Env[i] = name + "=" + public
		}
	}
	return writeJSON(w, []inspection{details})
}

// Environ returns the variables that the container's processes start with.
func (m *machine) Environ(ctx context.Context) ([]string, error) {
	details, err := m.inspect(ctx)
	if err != nil {
		return nil, err
	}
	return details.Config.Env, nil
}

// ReadTree returns a tar archive of a directory, whose entries start with the directory's own name.
func (m *machine) ReadTree(ctx context.Context, dir string) (io.ReadCloser, error) {
	archive, _, err := m.engine.CopyFromContainer(ctx, m.id, dir)
	return archive, err
}

// WriteEngineInfo writes what the engine says about itself.
func (c *clusterProvider) WriteEngineInfo(ctx context.Context, w io.Writer) error {
	info, err := c.Engine().Info(ctx)
	if err != nil {
		return err
	}
	info.HTTPProxy, _ = secret.SplitURL(info.HTTPProxy)
	info.HTTPSProxy, _ = secret.SplitURL(info.HTTPSProxy)
	return writeJSON(w, info)
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
