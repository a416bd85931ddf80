package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/kindlike/kindlike/internal/interruptible"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeconfig"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons/manifests"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// ApplyOptions say how to apply a config. Every field may be empty.
type ApplyOptions struct {
	// In a cluster that exists, new nodes that name no image get that of its first control plane.
	// KubernetesVersion must then agree with the cluster's, and Source is only for new hosts.
	CreateOptions
	// Prune removes the nodes that the config does not list.
	Prune bool
	// DiscardVolumes is as in [DeleteNodesOptions]. It also lets a node be replaced whose machine and volumes are gone.
	DiscardVolumes bool
	// Confirm, if set, is called before Prune removes nodes, with what becomes of the volumes. Its error ends the call.
	Confirm func(nodes []string, volumes []PlannedVolume) error
}

// Changes says what [Manager.Apply] did. The lists have the names of nodes.
type Changes struct {
	// Created is set if the cluster was not there, or had never been finished.
	Created bool
	// Restored were put back in use after a removal that was cut off. Updated had their labels or taints changed.
	Started, Restored, Joined, Updated, Removed []string
}

// None reports whether the cluster was as the config says already.
func (c Changes) None() bool {
	return len(c.Started)+len(c.Restored)+len(c.Joined)+len(c.Updated)+len(c.Removed) == 0
}

// Apply creates a cluster if it is absent, and otherwise brings it to the config: it starts
// stopped nodes, joins missing ones, finishes what an interrupted call began, and updates labels and
// taints. It loads the images and applies the manifests again. Any other difference is an error, and then nothing is changed.
//
// As with [Manager.Create], success means usable, and makes the cluster the kubeconfig's current context.
func (m *Manager) Apply(ctx context.Context, wanted *config.Cluster, options ApplyOptions) (Changes, error) {
	return m.apply(ctx, "apply", wanted, options, false)
}

func (m *Manager) apply(ctx context.Context, command string, given *config.Cluster, options ApplyOptions, mustBeNew bool) (Changes, error) {
	wanted, j, err := m.accept(command, given, options.CreateOptions)
	if err != nil {
		return Changes{}, err
	}
	ctx, end := j.Bound(ctx)
	defer end()
	check := func() error { return errors.Join(checkPatches(j, wanted), singlebinary.CheckFiles(wanted)) }
	if err := interruptible.Do(ctx, check); err != nil {
		return Changes{}, err
	}
	path, err := kubeconfig.Target(options.Kubeconfig)
	if err != nil {
		return Changes{}, err
	}
	if err := kubeconfig.CheckWritable(path); err != nil {
		return Changes{}, err
	}
	return m.converge(ctx, j, wanted, options, lifecycle.Request{
		MustBeNew: mustBeNew, Publish: func(ctx context.Context) error { return m.publish(ctx, j, path) },
	})
}

func (m *Manager) converge(ctx context.Context, j job, wanted *config.Cluster, options ApplyOptions, request lifecycle.Request) (changes Changes, err error) {
	request.Goal = planner.Goal{Config: wanted, Prune: options.Prune}
	j.DiscardVolumes, request.Confirm = options.DiscardVolumes, confirming(options.Confirm)
	if options.KubernetesVersion != "" {
		if request.Version, err = kubeversion.Parse(options.KubernetesVersion); err != nil {
			return changes, err
		}
	}
	ctx, end := j.Bound(ctx)
	defer end()
	ctx, hangUp := withEnginesRoute(ctx, j.engine)
	defer hangUp()
	var result lifecycle.Result
	objects, err := readManifests(ctx, wanted, j.DryRun == nil)
	if err := errors.Join(err, m.checkOneProvider(ctx, j, wanted)); err != nil {
		return changes, err
	}
	request.Furnish = m.furnisher(j, objects)
	if err := m.do(ctx, j, func() error {
		if j.hosts != nil {
			if err := j.hosts.Identify(ctx, wanted); err != nil {
				return err
			}
		}
		if j.DryRun == nil {
			defer m.keepFromPruning(ctx)()
			resume := j.StopClock()
			err := m.pullMissing(ctx, j, wanted)
			resume()
			if err != nil {
				return err
			}
		}
		result, err = j.Converge(ctx, request)
		if errors.Is(err, ErrExists) {
			return existsError(ctx, j)
		}
		return err
	}); err != nil {
		return changes, err
	}
	if j.engine == config.PodmanProvider && onlyDocker() {
		m.reporter().Notef("Warning: your environment points at Docker, so other commands find this cluster only with %s=podman", providerVariable)
	}
	if len(result.Kept) > 0 {
		m.reporter().Notef("Keeping %q, which the config does not list; --prune removes them.", result.Kept)
	}
	if options.Source != "" && !result.Created && j.hosts == nil {
		m.reporter().Notef("Warning: --source has no effect on a cluster that exists; new nodes get the image that it has")
	}
	return Changes{
		Created: result.Created, Started: result.Started, Restored: result.Restored,
		Joined: result.Joined, Updated: result.Updated, Removed: result.Removed,
	}, nil
}

func readManifests(ctx context.Context, wanted *config.Cluster, download bool) ([]manifests.Object, error) {
	if len(wanted.Manifests) == 0 {
		return nil, nil
	}
	reason := fmt.Errorf("%s: a download or a pipe has not ended", wanted.Locate("manifests"))
	done := progress.WaitingOn(ctx, reason.Error)
	defer done()
	objects, err := interruptible.Get(ctx, func() ([]manifests.Object, error) { return manifests.Read(ctx, wanted, download) })
	if err == nil || ctx.Err() == nil {
		return objects, err
	}
	if err.Error() == context.Cause(ctx).Error() {
		err = reason
	}
	return nil, retry.GaveUp(ctx, err)
}

// publish adds a cluster to the user's kubeconfig.
func (m *Manager) publish(ctx context.Context, j job, path string) error {
	defer j.Timeline.Begin("Writing the kubeconfig")()
	if j.hosts != nil {
		entries, reachable, err := hostedKubeconfig(ctx, j, false)
		if err != nil {
			return err
		}
		if !reachable {
			// A tunnel that is open goes on being used.
			if tunnelled, err := kubeconfig.WithServerFrom(path, entries); err == nil {
				if _, open := kubeconfig.Reachable(ctx, tunnelled); open {
					return kubeconfig.Merge(ctx, path, tunnelled)
				}
			}
			m.noteUnreachable(j.Cluster)
		}
		return kubeconfig.Merge(ctx, path, entries)
	}
	containers, err := j.containers.Provider.List(ctx, j.Cluster)
	if err != nil {
		return err
	}
	if len(containers) == 0 {
		return lifecycle.ClusterNotFound(j.Cluster)
	}
	entries, err := kubeconfigOf(ctx, containers, false)
	if err != nil {
		return err
	}
	if err := kubeconfig.Merge(ctx, path, entries); err != nil {
		return err
	}
	if server, reachable := kubeconfig.Reachable(ctx, entries); !reachable {
		m.reporter().Notef("Warning: the API is published at %s on the engine's host, and cannot be reached from here. Forward that port, "+
			"use 'kindlike get kubeconfig --internal' on the engine's network, or run kubectl through 'kindlike exec'.", server)
	}
	return nil
}
