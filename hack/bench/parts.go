package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// The parts of the benchmark. The first two measure each of the chosen shapes.
const (
	createPart  = "create"
	resetPart   = "reset"
	objectsPart = "objects"
	volumePart  = "volume"
	startPart   = "start"
)

var allParts = []string{createPart, resetPart, objectsPart, volumePart, startPart}

func chooseParts(list string) ([]string, error) {
	chosen := strings.Split(list, ",")
	for _, part := range chosen {
		if !slices.Contains(allParts, part) {
			return nil, fmt.Errorf("--parts has %q; choose among %s", part, strings.Join(allParts, ", "))
		}
	}
	return chosen, nil
}

func (b *bench) has(part string) bool { return slices.Contains(b.chosenParts, part) }

func (b *bench) resets(s shape) bool { return b.has(resetPart) && (s == single || s == ha) }

// measureOwnParts is for what kind cannot do. Each part creates a cluster.
func (b *bench) measureOwnParts(ctx context.Context) error {
	measures := map[string]func(context.Context, tool) error{
		objectsPart: b.measureManyObjects, volumePart: b.measureVolume, startPart: b.measurePairStart,
	}
	own := b.tools[0]
	for _, part := range b.chosenParts {
		measure := measures[part]
		if measure == nil {
			continue
		}
		if err := b.measureFloor(ctx); err != nil {
			return fmt.Errorf("the floor: %w", err)
		}
		if err := measure(ctx, own); err != nil {
			return fmt.Errorf("%s: %w", part, err)
		}
		if err := do(ctx, own.binary, "delete", "cluster"); err != nil {
			return err
		}
	}
	return nil
}
