package addons

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/session"
)

// CreatesObjects reports whether a config puts anything in the API once its cluster is usable.
func CreatesObjects(settings *config.Cluster) bool {
	return len(settings.Addons)+len(settings.Manifests) > 0 || settings.LoadBalancer || settings.RegistryPort != 0
}

// CheckVersion refuses add-ons for a Kubernetes that is too old for them.
func CheckVersion(settings *config.Cluster, version kubeversion.Version) error {
	if len(settings.Addons) == 0 || version.Minor >= bundle.OldestAddonMinor {
		return nil
	}
	return fmt.Errorf("%s: need Kubernetes 1.%d or later, and this is %s; use a later one, or leave them out",
		settings.Locate("addons"), bundle.OldestAddonMinor, version.Bare())
}

// Software gets the images and definitions of the config's add-ons, each at most once.
type Software struct {
	Session *session.Session
	// Source is the one that the user has given this command, if any.
	Source string

	mu      sync.Mutex
	fetched map[[2]string]nodeimage.SourcedAddon
}

// Get takes recorded, which may be empty, as the source if the user has given none. It stops the session's clock.
func (s *Software) Get(ctx context.Context, name config.Addon, arch, recorded string) (nodeimage.SourcedAddon, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := [2]string{string(name), arch}
	if found, done := s.fetched[key]; done {
		return found, nil
	}
	defer s.Session.StopClock()()
	store, err := cache.Default(s.Session.Report)
	if err != nil {
		return nodeimage.SourcedAddon{}, err
	}
	builder := nodeimage.Builder{Cache: store, Report: s.Session.Report}
	found, err := builder.Addon(ctx, nodeimage.Request{Source: cmp.Or(s.Source, recorded), Arch: arch}, name)
	if err != nil {
		return found, fmt.Errorf("getting the add-on %s: %w", name, err)
	}
	if s.fetched == nil {
		s.fetched = map[[2]string]nodeimage.SourcedAddon{}
	}
	s.fetched[key] = found
	return found, nil
}
