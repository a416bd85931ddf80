// Bench measures kindlike beside kind and the floor: a bare etcd and kube-apiserver.
// "make bench" runs it, and site/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	binary, peerImage, peerVersion, haPeerVersion, only, chart string
	parts                                                      string
	noLoads                                                    bool
	runs                                                       int
	idle                                                       time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.binary, "kindlike", "bin/kindlike", "the binary to measure")
	flag.StringVar(&o.peerImage, "peer-image", "", "kind's node image (default kindlike's)")
	flag.StringVar(&o.peerVersion, "peer-version", "v0.33.0", "the version of kind to install, or none")
	flag.StringVar(&o.haPeerVersion, "ha-peer-version", "",
		"another version of kind for 3+2, where the engine must have or pull its load balancer's image")
	flag.StringVar(&o.only, "only", "1+0,1+2,3+2,1+20", "the shapes to measure")
	flag.StringVar(&o.parts, "parts", strings.Join(allParts, ","),
		"what to measure: create (each shape's life), reset (1+0 and 3+2), objects, volume, start (1+1)")
	flag.BoolVar(&o.noLoads, "no-loads", false, "leave out the loads of large images")
	flag.StringVar(&o.chart, "chart", "", "an SVG file to draw the times in")
	flag.IntVar(&o.runs, "runs", 3, "how often to measure each thing")
	flag.DurationVar(&o.idle, "idle", 30*time.Second, "how long a cluster rests before its memory is read")
	flag.Parse()
	log.SetFlags(log.Ltime)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, o options) (err error) {
	chosen, err := chooseShapes(o.only)
	if err != nil {
		return err
	}
	parts, err := chooseParts(o.parts)
	if err != nil {
		return err
	}
	if o.runs < 1 || flag.NArg() > 0 {
		return errors.New("give --runs as 1 or more, and nothing but flags")
	}
	b := &bench{options: o, chosenParts: parts}
	chosen = slices.DeleteFunc(chosen, func(s shape) bool { return !b.has(createPart) && !b.resets(s) })
	if len(chosen) == 0 && b.has(resetPart) {
		return errors.New("a reset is measured on 1+0 and 3+2; put one of them in --only")
	}
	if len(chosen) == 0 {
		b.peerVersion = "none"
	}
	defer func() { err = errors.Join(err, b.cleanUp()) }()
	if err := b.setUp(ctx); err != nil {
		return err
	}
	// What was measured before a failure is still worth seeing.
	defer b.results.print(os.Stdout)
	for round := range o.runs {
		if err := b.measureRound(ctx, round, chosen); err != nil {
			return err
		}
	}
	b.results.deriveWorkerCost()
	b.results.deriveRatios()
	if o.chart == "" {
		return nil
	}
	return os.WriteFile(o.chart, []byte(b.results.chart()), 0o644)
}

func (b *bench) measureRound(ctx context.Context, round int, chosen []shape) error {
	// The tools take turns to go first.
	tools := slices.Clone(b.tools)
	if round%2 == 1 {
		slices.Reverse(tools)
	}
	for _, s := range chosen {
		if err := b.measureFloor(ctx); err != nil {
			return fmt.Errorf("the floor: %w", err)
		}
		for _, t := range tools {
			if err := b.measureShape(ctx, t, s); err != nil {
				return fmt.Errorf("%s, %s: %w", t.name, s, err)
			}
		}
	}
	return b.measureOwnParts(ctx)
}

func chooseShapes(list string) (chosen []shape, err error) {
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(shapes, func(s shape) bool { return strings.ReplaceAll(s.String(), " ", "") == name })
		if i < 0 {
			return nil, fmt.Errorf("--only has %q; choose among 1+0, 1+2, 3+2 and 1+20", name)
		}
		chosen = append(chosen, shapes[i])
	}
	return chosen, nil
}
