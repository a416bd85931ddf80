package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/docker/docker/client"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/provider/container"
)

// providerVariable is kind's way to choose an engine.
const providerVariable = "KIND_EXPERIMENTAL_PROVIDER"

// engines are where clusters in containers are looked for. New ones go on the first.
type engines []*container.Provider

// connect returns the engine that is named, or that a variable chooses. Otherwise it returns Docker, unless that is not installed, and Podman if it answers.
func connect(ctx context.Context, named config.Provider) (engines, error) {
	switch chosen := cmp.Or(named, config.Provider(os.Getenv(providerVariable))); {
	case chosen == config.DockerProvider || chosen == config.PodmanProvider:
		return connectTo(ctx, chosen)
	case named != "":
		return nil, fmt.Errorf("%q is not a container engine; choose docker or podman", named)
	case chosen != "":
		return nil, fmt.Errorf("%s is %q, and kindlike has only docker and podman; choose one of those, or unset it", providerVariable, chosen)
	}
	dockers, dockerErr := connectTo(ctx, config.DockerProvider)
	if _, present := engine.PodmanHost(); !present || onlyDocker() {
		return dockers, dockerErr
	}
	// A Docker that is only down may have the cluster that is meant.
	if _, absent := exec.LookPath("docker"); dockerErr != nil && absent == nil {
		return nil, fmt.Errorf("%w\nTo use Podman instead, set %s=podman", dockerErr, providerVariable)
	}
	podmans, podmanErr := connectTo(ctx, config.PodmanProvider)
	switch {
	case dockerErr != nil && podmanErr != nil:
		return nil, errors.Join(dockerErr, podmanErr)
	case dockerErr != nil:
		if engine.DockerPresent() {
			podmans[0].Unasked = dockerErr
		}
		return podmans, nil
	case podmanErr != nil:
		dockers[0].Unasked = podmanErr
		return dockers, nil
	case podmans[0].Engine.SameAs(dockers[0].Engine):
		podmans.close()
		return dockers, nil
	}
	return append(dockers, podmans...), nil
}

// onlyDocker reports whether the environment points at Docker alone.
func onlyDocker() bool {
	return os.Getenv(providerVariable) == string(config.DockerProvider) || (os.Getenv(client.EnvOverrideHost) != "" && os.Getenv(engine.PodmanHostVariable) == "")
}

func connectTo(ctx context.Context, name config.Provider) (engines, error) {
	open := engine.Connect
	if name == config.PodmanProvider {
		open = engine.ConnectPodman
	}
	connected, err := open(ctx)
	if err != nil {
		return nil, err
	}
	return engines{{Engine: connected, Name: name}}, nil
}

func (all engines) close() {
	for _, each := range all {
		_ = each.Engine.Close()
	}
}

// owning returns the engine that has a cluster, or nil.
func (all engines) owning(ctx context.Context, cluster string) (*container.Provider, error) {
	for _, each := range all {
		if containers, err := each.List(ctx, cluster); len(containers) > 0 || err != nil {
			return each, err
		}
	}
	return nil, nil
}

// homeOf returns the engine that has a cluster, or that would get it.
func (all engines) homeOf(ctx context.Context, cluster string) (*container.Provider, error) {
	if len(all) == 1 {
		return all[0], nil
	}
	owner, err := all.owning(ctx, cluster)
	return cmp.Or(owner, all[0]), err
}

// checkOneProvider keeps a name from meaning two clusters.
func (m *Manager) checkOneProvider(ctx context.Context, j job, wanted *config.Cluster) error {
	has, err := m.ProviderOf(wanted.Name)
	switch onHosts := has == config.SSHProvider; {
	case err != nil || (onHosts && j.hosts != nil) || (!onHosts && j.hosts == nil && j.engine == ""):
		return err
	case !onHosts:
		// With no engine, there is no cluster on it to mistake for this one.
		all, _ := connect(ctx, "")
		defer all.close()
		owner, err := all.owning(ctx, wanted.Name)
		if err != nil || owner == nil || owner.Name == j.engine || (j.engine == config.PodmanProvider && owner.Engine.IsPodman(ctx)) {
			return nil
		}
		has = owner.Name
	}
	return fmt.Errorf("%s: cannot be changed: there is a cluster %q with the provider %s; choose another name, or delete that", wanted.Locate("provider"), wanted.Name, has)
}
