package main

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const baseImage, appImage = name + "/base:1", name + "/app:1"

// measureLoad loads an image of 500 MB, and then the same with another top layer of 1 MB.
func (b *bench) measureLoad(ctx context.Context, t tool) error {
	if do(ctx, "docker", "image", "inspect", baseImage) != nil {
		if err := b.makeBaseImage(ctx); err != nil {
			return err
		}
	}
	for _, work := range []string{"load 500 MB into 3 nodes", "load again, 1 MB changed"} {
		if err := b.addLayer(ctx, baseImage, appImage, 1); err != nil {
			return err
		}
		// Otherwise the writes of one measurement would be flushed during the next.
		syscall.Sync()
		began := time.Now()
		memory, err := runMetered(ctx, t.binary, "load", "docker-image", appImage)
		if err != nil {
			return err
		}
		b.results.addTime(work, t.name, time.Since(began))
		b.results.addSize("the client's memory in a load", t.name, memory)
		if err := do(ctx, "docker", "rmi", appImage); err != nil {
			return err
		}
	}
	syscall.Sync()
	return nil
}

func (b *bench) makeBaseImage(ctx context.Context) error {
	nothing := filepath.Join(b.dir, "empty.tar")
	if err := os.WriteFile(nothing, make([]byte, 1024), 0o600); err != nil {
		return err
	}
	empty, err := output(ctx, "docker", "import", nothing)
	if err != nil {
		return err
	}
	b.onCleanUp(func(ctx context.Context) error { return do(ctx, "docker", "rmi", "--force", baseImage, appImage) })
	return b.addLayer(ctx, empty, baseImage, 499)
}

// addLayer makes an image that has a layer of random bytes on top of another.
func (b *bench) addLayer(ctx context.Context, from, to string, megabytes int64) error {
	file, err := os.CreateTemp(b.dir, "layer")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = io.CopyN(file, rand.Reader, megabytes*1e6)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	id, err := output(ctx, "docker", "create", "--network=none", from, "/none")
	if err != nil {
		return err
	}
	err = do(ctx, "docker", "cp", file.Name(), id+":/")
	return errors.Join(err, do(ctx, "docker", "commit", id, to), do(ctx, "docker", "rm", id))
}
