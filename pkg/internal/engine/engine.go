// Package engine connects to the user's Docker or Podman, and explains its refusals.
package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"
)

// answerLimit bounds the wait for an engine that accepts connections and says nothing.
const answerLimit = 20 * time.Second

// Engine is a connection to an engine that has answered.
type Engine struct {
	*client.Client
	// Name is how the engine was chosen: [Docker] or [Podman].
	Name string
	// Host is the engine's address, as the user knows it.
	Host string

	version remembered[types.Version]
	info    remembered[system.Info]
}

// remedies are what to do about an engine that cannot be used.
type remedies struct{ product, address, permission, silence string }

// Connect finds the engine as the docker command would, and checks that it answers.
func Connect(ctx context.Context) (*Engine, error) {
	host, options, err := endpoint()
	if err != nil {
		return nil, err
	}
	return open(ctx, host, options, remedies{
		product: "Docker", address: "check DOCKER_HOST and 'docker context ls'", permission: "run 'sudo usermod -aG docker $USER' and log in again",
		silence: "start Docker, or point DOCKER_HOST at an engine that runs",
	})
}

func open(ctx context.Context, host string, options []client.Opt, say remedies) (*Engine, error) {
	api, err := client.NewClientWithOpts(append(options, client.WithAPIVersionNegotiation())...)
	if err != nil {
		return nil, &Problem{Cause: fmt.Sprintf("cannot use the %s engine at %s: %v", say.product, host, err), Remedy: say.address}
	}
	pingCtx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	ping, err := api.Ping(pingCtx)
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, fs.ErrPermission):
		err = &Problem{Cause: fmt.Sprintf("no permission to use the %s engine at %s", say.product, host), Remedy: say.permission}
	case err != nil:
		err = &Problem{Cause: fmt.Sprintf("no %s engine answers at %s", say.product, host), Remedy: say.silence, Err: err}
	case ping.OSType == "windows":
		err = &Problem{
			Cause:  fmt.Sprintf("the %s engine at %s runs Windows containers", say.product, host),
			Remedy: "switch it to Linux containers",
		}
	}
	if err != nil {
		return nil, errors.Join(err, api.Close())
	}
	api.NegotiateAPIVersionPing(ping)
	return &Engine{Client: api, Name: strings.ToLower(say.product), Host: host}, nil
}

// Says reports whether err has any of these phrases. The API gives most refusals no code of their own.
func Says(err error, phrases ...string) bool {
	for _, phrase := range phrases {
		if err != nil && strings.Contains(strings.ToLower(err.Error()), phrase) {
			return true
		}
	}
	return false
}
