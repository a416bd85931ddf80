package nodeimage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/packages"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/release"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

// Sourced is a bundle, and what to ask for to get it again.
type Sourced struct {
	*bundle.Bundle
	Version kubeversion.Version
	Source  string
}

// Bundle returns the requested bundle. It needs no engine, and so the request must name the architecture.
func (b *Builder) Bundle(ctx context.Context, request Request) (*Sourced, error) {
	request.Source = cmp.Or(request.Source, os.Getenv(SourceVariable))
	version, err := request.validate()
	if err != nil {
		return nil, err
	}
	if request.Arch != "amd64" && request.Arch != "arm64" {
		return nil, fmt.Errorf("bundles cannot be made for %q; choose amd64 or arm64", request.Arch)
	}
	from, err := b.sourceFor(ctx, request, version, request.Arch)
	if err != nil {
		return nil, err
	}
	found := &Sourced{Version: from.version, Source: from.name}
	if from.name != release.Name && from.name != packages.Name {
		if found.Source, err = filepath.Abs(request.Source); err != nil {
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

// otherBundle finds one that another version of kindlike has cached, with the same Kubernetes and perhaps another containerd.
func (b *Builder) otherBundle(from origin, arch string) string {
	entries, _ := os.ReadDir(b.Cache.Path("bundles")) // With none, there is none.
	for _, entry := range entries {
		name := "bundles/" + entry.Name()
		// What is being filled, and its lock, have a suffix.
		if key, found := strings.CutPrefix(name, bundlePrefix(from.version, arch, from.name)); found && !strings.Contains(key, ".") {
			return b.Cache.Path(name)
		}
	}
	return ""
}
