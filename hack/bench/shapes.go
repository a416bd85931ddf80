package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sync/errgroup"
)

// shape is a size of cluster.
type shape struct{ controlPlanes, workers int }

var (
	single, small, ha, large = shape{1, 0}, shape{1, 2}, shape{3, 2}, shape{1, 20}
	shapes                   = []shape{single, small, ha, large}
)

func (s shape) String() string { return fmt.Sprintf("%d + %d", s.controlPlanes, s.workers) }

func (s shape) usable() string { return s.String() + ": usable" }

func (s shape) config() string {
	return "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nnodes:\n" +
		strings.Repeat("- role: control-plane\n", s.controlPlanes) + strings.Repeat("- role: worker\n", s.workers)
}

// measureShape takes one cluster through its life.
func (b *bench) measureShape(ctx context.Context, t tool, s shape) error {
	// That shape only shows how our own time grows.
	if t.name == peer && s == large {
		return nil
	}
	if s == ha {
		t.binary = cmp.Or(t.haBinary, t.binary)
	}
	file := filepath.Join(b.dir, "cluster.yaml")
	if err := os.WriteFile(file, []byte(s.config()), 0o600); err != nil {
		return err
	}
	began := time.Now()
	create := []string{"create", "cluster", "--config", file, "--image", t.image}
	if err := b.timed(ctx, s.String()+": create returns", t, create...); err != nil {
		return err
	}
	usable, err := b.awaitUsable(ctx, t, s.controlPlanes+s.workers)
	if err != nil {
		return err
	}
	b.results.addTime(s.usable(), t.name, usable.Sub(began))

	for _, measure := range b.measuresOf(t, s) {
		if err := measure(ctx, t); err != nil {
			return err
		}
	}
	if !b.has(createPart) {
		return do(ctx, t.binary, "delete", "cluster")
	}
	if err := b.timed(ctx, s.String()+": delete", t, "delete", "cluster"); err != nil || s != single || t.name == peer {
		return err
	}
	return b.measureNewNode(ctx, t)
}

// measuresOf returns what is measured on a cluster between its create and its delete.
func (b *bench) measuresOf(t tool, s shape) (measures []func(context.Context, tool) error) {
	switch {
	case !b.has(createPart):
	case s == single:
		measures = append(measures, b.measureMemory, b.measureQueries, b.measureStart)
	case s == small && b.noLoads:
		measures = append(measures, b.measureDisk)
	case s == small:
		measures = append(measures, b.measureDisk, b.measureLoad)
	}
	if t.name == ours && b.resets(s) {
		measures = append(measures, func(ctx context.Context, t tool) error { return b.measureReset(ctx, t, s) })
	}
	return measures
}

func (b *bench) timed(ctx context.Context, work string, t tool, args ...string) error {
	began := time.Now()
	err := do(ctx, t.binary, args...)
	if err == nil {
		b.results.addTime(work, t.name, time.Since(began))
	}
	return err
}

func (b *bench) measureQueries(ctx context.Context, t tool) error {
	return errors.Join(b.timed(ctx, "get clusters", t, "get", "clusters"), b.timed(ctx, "version", t, "version"))
}

func (b *bench) measureStart(ctx context.Context, t tool) error {
	if t.name == peer {
		return nil
	}
	if err := do(ctx, t.binary, "stop", "cluster"); err != nil {
		return err
	}
	_, err := b.timeUntilUsable(ctx, "1 + 0: start, usable", t, single, "start", "cluster")
	return err
}

// measureNewNode has a cluster of its own, so that both tools delete clusters of one size.
func (b *bench) measureNewNode(ctx context.Context, t tool) error {
	if err := do(ctx, t.binary, "create", "cluster", "--image", t.image); err != nil {
		return err
	}
	api, err := b.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	var ready time.Duration
	group, watching := errgroup.WithContext(ctx)
	began := time.Now()
	group.Go(func() error {
		defer func() { ready = time.Since(began) }()
		return awaitReady(watching, api, 2)
	})
	group.Go(func() error { return b.timed(ctx, "create node returns", t, "create", "node") })
	if err := group.Wait(); err != nil {
		return err
	}
	b.results.addTime("create node: Ready", t.name, ready)
	return do(ctx, t.binary, "delete", "cluster")
}

// measureMemory adds up what "docker stats" shows for the cluster's containers.
func (b *bench) measureMemory(ctx context.Context, t tool) error {
	select {
	case <-time.After(b.idle):
	case <-ctx.Done():
	}
	ids, err := output(ctx, "docker", "ps", "--quiet", "--filter=label=io.x-k8s.kind.cluster="+name)
	if err != nil {
		return err
	}
	stats := append([]string{"stats", "--no-stream", "--format={{.MemUsage}}"}, strings.Fields(ids)...)
	usages, err := output(ctx, "docker", stats...)
	if err != nil {
		return err
	}
	var total int64
	for line := range strings.Lines(usages) {
		used, err := units.RAMInBytes(strings.Fields(line)[0])
		if err != nil {
			return err
		}
		total += used
	}
	b.results.addSize("1 + 0: idle memory", t.name, total)
	return nil
}

// measureDisk adds a worker's writable layer to its volume.
func (b *bench) measureDisk(ctx context.Context, t tool) error {
	const worker = name + "-worker"
	var total int64
	writableLayer := []string{"inspect", "--size", "--format={{.SizeRw}}", worker}
	volume := []string{"exec", worker, "du", "--summarize", "--one-file-system", "--block-size=1", "/var"}
	for _, args := range [][]string{writableLayer, volume} {
		printed, err := output(ctx, "docker", args...)
		if err != nil {
			return err
		}
		size, err := strconv.ParseInt(strings.Fields(printed)[0], 10, 64)
		if err != nil {
			return err
		}
		total += size
	}
	b.results.addSize("disk of a new worker", t.name, total)
	return nil
}
