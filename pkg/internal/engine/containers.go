package engine

import (
	"archive/tar"
	"context"
	"io"
	"io/fs"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// IsNameConflict reports whether a container could not be made because its name is taken. Podman gives that no code.
func IsNameConflict(err error) bool {
	return cerrdefs.IsConflict(err) || Says(err, "name is already in use")
}

// Remove removes a container and its anonymous volumes. It is content if someone else gets there first.
func (e *Engine) Remove(ctx context.Context, id string) error {
	err := e.ContainerRemove(ctx, id, container.RemoveOptions{Force: true, RemoveVolumes: true})
	if Says(err, "already in progress") {
		_, err = e.Wait(ctx, id, container.WaitConditionRemoved)
	}
	if cerrdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// Wait returns a container's exit status once it meets the condition.
func (e *Engine) Wait(ctx context.Context, id string, condition container.WaitCondition) (int, error) {
	ended, failed := e.ContainerWait(ctx, id, condition)
	select {
	case result := <-ended:
		return int(result.StatusCode), nil
	case err := <-failed:
		return 0, err
	}
}

// CopyIn puts files in a container, which need not be running.
func (e *Engine) CopyIn(ctx context.Context, id string, files ...tarstream.File) error {
	archive := tarstream.Reader(files)
	defer archive.Close()
	return e.CopyToContainer(ctx, id, "/", archive, container.CopyToContainerOptions{})
}

// ReadFile reads a regular file of a container, which need not be running. A missing one is fs.ErrNotExist.
func (e *Engine) ReadFile(ctx context.Context, id, path string) ([]byte, error) {
	archive, info, err := e.CopyFromContainer(ctx, id, path)
	if cerrdefs.IsNotFound(err) {
		return nil, fs.ErrNotExist
	}
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	// The engine has followed the whole chain of links. Podman gives a regular file as its own target.
	if info.LinkTarget != "" && info.Mode&fs.ModeSymlink != 0 {
		return e.ReadFile(ctx, id, info.LinkTarget)
	}
	entries := tar.NewReader(archive)
	if _, err := entries.Next(); err != nil {
		return nil, err
	}
	return io.ReadAll(entries)
}
