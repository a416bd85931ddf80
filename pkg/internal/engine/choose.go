package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/docker/docker/client"
)

// The names by which an engine is chosen.
const (
	Docker = "docker"
	Podman = "podman"
)

// ChoiceVariable is kind's way to choose an engine.
const ChoiceVariable = "KIND_EXPERIMENTAL_PROVIDER"

// Set is the engines on which clusters are looked for. New ones go on the first.
type Set struct {
	Engines []*Engine
	// Unreachable is set if there are signs of another engine, which did not answer and may have clusters too.
	Unreachable error
}

// Close ends the connections.
func (s Set) Close() {
	for _, each := range s.Engines {
		_ = each.Close()
	}
}

// Choose connects to the engine that is named, or that [ChoiceVariable] chooses.
// Otherwise it connects to Docker, unless that is not installed, and to Podman if that answers.
func Choose(ctx context.Context, named string) (Set, error) {
	switch chosen := cmp.Or(named, os.Getenv(ChoiceVariable)); {
	case chosen == Docker:
		return only(Connect(ctx))
	case chosen == Podman:
		return only(ConnectPodman(ctx))
	case named != "":
		return Set{}, &Problem{Cause: fmt.Sprintf("%q is not a container engine", named), Remedy: "choose docker or podman"}
	case chosen != "":
		return Set{}, &Problem{
			Cause:  fmt.Sprintf("%s is %q, and kindlike has only docker and podman", ChoiceVariable, chosen),
			Remedy: "choose one of those, or unset it",
		}
	}
	if _, present := podmanHost(); !present || OnlyDocker() {
		return only(Connect(ctx))
	}
	return connectBoth(ctx)
}

func only(engine *Engine, err error) (Set, error) {
	if err != nil {
		return Set{}, err
	}
	return Set{Engines: []*Engine{engine}}, nil
}

func connectBoth(ctx context.Context) (Set, error) {
	docker, dockerErr := Connect(ctx)
	// A Docker that is only down may have the cluster that is meant.
	if _, notInstalled := exec.LookPath("docker"); dockerErr != nil && notInstalled == nil {
		return Set{}, fmt.Errorf("%w\nTo use Podman instead, set %s=podman", dockerErr, ChoiceVariable)
	}
	podman, podmanErr := ConnectPodman(ctx)
	switch {
	case dockerErr != nil && podmanErr != nil:
		return Set{}, errors.Join(dockerErr, podmanErr)
	case dockerErr != nil && dockerPresent():
		return Set{Engines: []*Engine{podman}, Unreachable: dockerErr}, nil
	case dockerErr != nil:
		return only(podman, nil)
	case podmanErr != nil:
		return Set{Engines: []*Engine{docker}, Unreachable: podmanErr}, nil
	case podman.sameAs(docker):
		_ = podman.Close()
		return only(docker, nil)
	}
	return Set{Engines: []*Engine{docker, podman}}, nil
}

// OnlyDocker reports whether the environment points at Docker alone.
func OnlyDocker() bool {
	hostIsSet := os.Getenv(client.EnvOverrideHost) != "" && os.Getenv(PodmanHostVariable) == ""
	return hostIsSet || os.Getenv(ChoiceVariable) == Docker
}

// Installed reports whether there is any sign of an engine.
func Installed() bool {
	_, podman := podmanHost()
	return podman || dockerPresent()
}
