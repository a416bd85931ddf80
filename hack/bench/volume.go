package main

import (
	"context"
	"syscall"
	"time"
)

const (
	volumeCopied   = "tar copy of a 1 GB volume"
	volumeSaved    = "snapshot of a 1 GB volume"
	volumeRestored = "restore of a 1 GB volume"

	inVolume = "cd /var/local-path-provisioner/*_bench_data-db-0\n"
	// Random bytes cannot be compressed. A database's files come in many pieces.
	fillVolume = inVolume + "head -c 1000000000 /dev/urandom | split -b 10000000; sha256sum x* >/var/volume.sums"
	// The copy stays on the node, while a snapshot also passes through the engine.
	copyVolume  = inVolume + "set -o pipefail; mkdir /var/copy; tar -c . | tar -x -C /var/copy"
	emptyVolume = inVolume + "rm -r x* /var/copy"
	checkVolume = inVolume + "sha256sum --check --quiet /var/volume.sums"
)

func (b *bench) measureVolume(ctx context.Context, t tool) error {
	if err := do(ctx, t.binary, "create", "cluster", "--image", t.image); err != nil {
		return err
	}
	if err := onControlPlane(ctx, t, volumePod+fillVolume, t.pause); err != nil {
		return err
	}
	syscall.Sync()
	if err := b.timed(ctx, volumeCopied, t, "exec", controlPlane, "--", "bash", "-ec", copyVolume); err != nil {
		return err
	}
	if err := b.timedWithMemory(ctx, volumeSaved, t, "create", "snapshot", name); err != nil {
		return err
	}
	if err := onControlPlane(ctx, t, emptyVolume); err != nil {
		return err
	}
	if err := b.timedWithMemory(ctx, volumeRestored, t, "reset", "cluster", "--snapshot", name); err != nil {
		return err
	}
	if err := onControlPlane(ctx, t, checkVolume); err != nil {
		return err
	}
	return do(ctx, t.binary, "delete", "snapshot", name)
}

func (b *bench) timedWithMemory(ctx context.Context, work string, t tool, args ...string) error {
	// Otherwise earlier writes would be flushed during this measurement.
	syscall.Sync()
	began := time.Now()
	memory, err := runMetered(ctx, t.binary, args...)
	if err == nil {
		b.results.addTime(work, t.name, time.Since(began))
		b.results.addSize("the client's memory in a "+work, t.name, memory)
	}
	return err
}
