// Package backends is the one place that picks a provider.
package backends

import (
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/container"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh"
)

// All returns every backend. The first is the default.
func All() []provider.Backend {
	return []provider.Backend{
		container.Backend{},
		ssh.Backend{},
	}
}

// With returns the backends that have an optional interface.
func With[T any]() (having []T) {
	for _, backend := range All() {
		if optional, ok := backend.(T); ok {
			having = append(having, optional)
		}
	}
	return having
}

// Names returns those of all backends.
func Names() (names []config.Provider) {
	for _, backend := range All() {
		names = append(names, backend.Names()...)
	}
	return names
}

// Named returns the backend that a config's provider field chooses.
func Named(name config.Provider) (provider.Backend, error) {
	for _, backend := range All() {
		if slices.Contains(backend.Names(), name) {
			return backend, nil
		}
	}
	return nil, fmt.Errorf("%q is not one of %q", name, Names())
}

// Of returns the backend that knows a cluster, or else the default. It connects to nothing.
func Of(cluster string) (provider.Backend, error) {
	for _, backend := range All() {
		if knows, err := backend.Knows(cluster); knows || err != nil {
			return backend, err
		}
	}
	return All()[0], nil
}
