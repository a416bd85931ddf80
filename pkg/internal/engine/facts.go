package engine

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/api/types/versions"
)

// cached is an answer that is asked for once, because the engine is slow to give it.
type cached[T any] struct {
	mu    sync.Mutex
	value *T
}

func (r *cached[T]) get(ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.value == nil {
		value, err := ask(ctx)
		if err != nil {
			return value, fmt.Errorf("asking the engine about itself: %w", err)
		}
		r.value = &value
	}
	return *r.value, nil
}

// Info is what the engine says about itself and its machine.
func (e *Engine) Info(ctx context.Context) (system.Info, error) {
	return e.info.get(ctx, e.Client.Info)
}

// Arch returns the architecture of the engine's machine, in Go's spelling.
func (e *Engine) Arch(ctx context.Context) (string, error) {
	version, err := e.version.get(ctx, e.ServerVersion)
	return version.Arch, err
}

// IsPodman tells by the engine's own word, since DOCKER_HOST may lead to Podman too.
func (e *Engine) IsPodman(ctx context.Context) bool {
	version, _ := e.version.get(ctx, e.ServerVersion) // A broken engine shows in the next request.
	isPodman := func(c types.ComponentVersion) bool { return strings.HasPrefix(c.Name, "Podman") }
	return slices.ContainsFunc(version.Components, isPodman)
}

// Product is "Docker" or "Podman".
func (e *Engine) Product(ctx context.Context) string {
	if e.IsPodman(ctx) {
		return "Podman"
	}
	return "Docker"
}

// Local reports whether the engine is the user's own machine's, be it in a VM there.
func (e *Engine) Local() bool {
	return strings.HasPrefix(e.Host, "unix://") || strings.HasPrefix(e.Host, "npipe://")
}

// InVM reports whether a local engine runs in a virtual machine, with a network of its own.
func (e *Engine) InVM(info system.Info) bool {
	return e.Local() && (runtime.GOOS != "linux" || info.OperatingSystem == "Docker Desktop")
}

// CheckUsable returns a [*Problem] for an engine on which no node can run.
func (e *Engine) CheckUsable(ctx context.Context) error {
	// This version brought cgroup namespaces.
	if version := e.ClientVersion(); versions.LessThan(version, "1.41") {
		return &Problem{
			Cause:  fmt.Sprintf("the engine speaks version %s of Docker's API, and nodes need 1.41", version),
			Remedy: "upgrade to Docker 20.10 or Podman 4, and unset DOCKER_API_VERSION",
		}
	}
	info, err := e.Info(ctx)
	if err != nil || !slices.Contains(info.SecurityOptions, "name=rootless") {
		return err
	}
	remedy := "run 'sudo systemctl enable --now podman.socket', and kindlike with sudo and without " + PodmanHostVariable
	switch {
	case !e.IsPodman(ctx):
		remedy = "use the system's: 'docker context use default', and unset DOCKER_HOST"
	case runtime.GOOS != "linux":
		remedy = "run 'podman machine stop; podman machine set --rootful; podman machine start'"
	}
	return &Problem{Cause: "this " + e.Product(ctx) + " is rootless, and nodes do not run there yet", Remedy: remedy}
}
