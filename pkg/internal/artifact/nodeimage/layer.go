package nodeimage

import (
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/alessio/shellescape"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/artifact/imagearchive"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// layer is one step of a build: files copied into a container, a script run, and the result kept.
// The engine's own builder would not do, because it cannot run a privileged step.
type layer struct {
	from, name, arch string
	files            []tarstream.File
	script           string
	args             []string
	host             container.HostConfig
	// settings are those of the new image.
	settings container.Config
}

func (b *Builder) addLayer(ctx context.Context, s scratch, l layer) error {
	scriptPath := "/kind/" + path.Base(l.script)
	command := slices.Concat([]string{scriptPath}, l.args)
	l.host.UsernsMode = "host"
	l.host.Init = new(false)
	// The engine would finish a request that was cut off, perhaps after we had cleaned up.
	created, err := b.Engine.ContainerCreate(context.WithoutCancel(ctx),
		&container.Config{Image: l.from, Entrypoint: command, Env: []string{imagearchive.SearchPath}},
		&l.host, nil, &ocispec.Platform{OS: "linux", Architecture: l.arch}, s.container())
	if err != nil {
		return engine.ExplainPrivileged(err)
	}

	files := append([]tarstream.File{{Path: scriptPath, Mode: 0o755, Data: embedded.Read(l.script)}}, l.files...)
	if err := b.Engine.CopyIn(ctx, created.ID, files...); err != nil {
		return fmt.Errorf("copying files into the image: %w", err)
	}
	var output transcript.Tail
	status, err := b.runToEnd(ctx, created.ID, &output)
	switch {
	case engine.Says(err, "exec format error") || strings.Contains(output.String(), "exec format error"):
		return fmt.Errorf("the engine cannot run %s binaries; build on an %[1]s machine, "+
			"or register QEMU with binfmt_misc (on Debian, install qemu-user-static)", l.arch)
	case err != nil:
		return engine.ExplainPrivileged(err)
	case status != 0:
		quoted := shellescape.QuoteCommand(command)
		return fmt.Errorf("building %s: exit status %d\n  $ %s%s", l.name, status, quoted, output.Quote())
	}
	_, err = b.Engine.ContainerCommit(ctx, created.ID, container.CommitOptions{Reference: l.name, Config: &l.settings})
	return err
}

func (b *Builder) runToEnd(ctx context.Context, id string, output io.Writer) (status int, err error) {
	streams, err := b.Engine.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		return 0, err
	}
	defer streams.Close()
	defer context.AfterFunc(ctx, streams.Close)()
	if err := b.Engine.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
		return 0, err
	}
	if _, err := stdcopy.StdCopy(output, output, streams.Reader); err != nil {
		return 0, err
	}
	return b.Engine.Wait(ctx, id, container.WaitConditionNotRunning)
}
