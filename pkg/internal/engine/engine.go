// Package engine connects to the user's Docker or Podman, and explains its refusals.
package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"
)

// pingTimeout bounds the wait for an engine that accepts connections and says nothing.
const pingTimeout = 20 * time.Second

// Engine is a connection to an engine that has answered.
type Engine struct {
	*client.Client
	// Name is how the engine was chosen: [Docker] or [Podman].
	Name string
	// Host is the engine's address, as the user knows it.
	Host string

	version cached[types.Version]
	info    cached[system.Info]
}

// remedies are what to do about an engine that cannot be used.
type remedies struct{ product, address, permission, silence string }

var dockerRemedies = remedies{
	product: "Docker", address: "check DOCKER_HOST and 'docker context ls'",
	permission: "run 'sudo usermod -aG docker $USER' and log in again",
	silence:    "start Docker, or point DOCKER_HOST at an engine that runs",
}

func (r remedies) badAddress(host string, err error) error {
	return &Problem{Cause: fmt.Sprintf("cannot use the %s engine at %s: %v", r.product, host, err), Remedy: r.address}
}

// Connect finds the engine as the docker command would, and checks that it answers.
func Connect(ctx context.Context) (*Engine, error) {
	host, options, err := endpoint()
	if err != nil {
		return nil, err
	}
	return open(ctx, host, options, dockerRemedies)
}

func open(ctx context.Context, host string, options []client.Opt, say remedies) (*Engine, error) {
	api, err := client.NewClientWithOpts(append(options, client.WithAPIVersionNegotiation())...)
	if err != nil {
		return nil, say.badAddress(host, err)
	}
	pingCtx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	ping, err := api.Ping(pingCtx)
	where := say.product + " engine at " + host
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, fs.ErrPermission):
		err = &Problem{Cause: "no permission to use the " + where, Remedy: say.permission}
	case err != nil:
		err = &Problem{Cause: fmt.Sprintf("no %s engine answers at %s", say.product, host), Remedy: say.silence, Err: err}
	case ping.OSType == "windows":
		err = &Problem{Cause: "the " + where + " runs Windows containers", Remedy: "switch it to Linux containers"}
	}
	if err != nil {
		return nil, errors.Join(err, api.Close())
	}
	api.NegotiateAPIVersionPing(ping)
	return &Engine{Client: api, Name: strings.ToLower(say.product), Host: host}, nil
}

// Says reports whether err has any of these phrases. The API gives most refusals no code of their own.
func Says(err error, phrases ...string) bool {
	return err != nil && slices.ContainsFunc(phrases, func(phrase string) bool {
		return strings.Contains(strings.ToLower(err.Error()), phrase)
	})
}
