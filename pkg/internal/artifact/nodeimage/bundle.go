package nodeimage

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/release"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// Sourced is a bundle, and what to ask for to get it again.
type Sourced struct {
	*bundle.Bundle
	Version kubeversion.Version
	Source  string
}

// Bundle returns the requested bundle. It needs no engine, and so the request must name the architecture.
func (b *Builder) Bundle(ctx context.Context, request Request) (*Sourced, error) {
	from, err := b.sourceFor(ctx, request, request.Arch)
	if err != nil {
		return nil, err
	}
	found := &Sourced{Version: from.version, Source: from.name}
	if from.name == CustomSource {
		found.Source, err = filepath.Abs(request.source())
		if err != nil {
			return nil, err
		}
	}
	found.Bundle, err = from.open(ctx)
	if dir := b.otherBundle(from, request.Arch); errors.Is(err, release.ErrUnreachable) && dir != "" {
		b.Report.Notef("Taking Kubernetes %s from the bundle in %s, because %v", from.version, dir, err)
		found.Bundle, err = bundle.Open(dir)
	}
	return found, err
}

// Bundles remembers those that it has returned, since opening one reads all of it. It is not safe for concurrent use.
type Bundles map[[3]string]*Sourced

// Get is [Builder.Bundle], with the default cache.
func (b *Bundles) Get(ctx context.Context, request Request, report progress.Reporter) (*Sourced, error) {
	key := [3]string{request.KubernetesVersion, request.Source, request.Arch}
	if known := (*b)[key]; known != nil {
		return known, nil
	}
	store, err := cache.Default(report)
	if err != nil {
		return nil, err
	}
	found, err := (&Builder{Cache: store, Report: report}).Bundle(ctx, request)
	if err != nil {
		return nil, err
	}
	if *b == nil {
		*b = Bundles{}
	}
	(*b)[key] = found
	(*b)[[3]string{found.KubernetesVersion, found.Source, request.Arch}] = found
	return found, nil
}

// otherBundle finds a bundle of the same Kubernetes that another version of kindlike has cached.
func (b *Builder) otherBundle(from origin, arch string) string {
	entries, _ := os.ReadDir(b.Cache.Path("bundles")) // A missing directory has no bundles.
	for _, entry := range entries {
		name := "bundles/" + entry.Name()
		key, matches := strings.CutPrefix(name, bundlePrefix(from.version, arch, from.name))
		// Partial bundles and locks have a suffix.
		if matches && !strings.Contains(key, ".") {
			return b.Cache.Path(name)
		}
	}
	return ""
}
