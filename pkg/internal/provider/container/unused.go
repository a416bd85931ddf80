package container

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"github.com/kindlike/kindlike/pkg/internal/artifact/unused"
)

// abandonedAfter is far longer than any run keeps a trial network, or leaves a lock or a tool unstarted.
const abandonedAfter = time.Minute

// Unused returns what killed runs, and containers removed by hand, have left on the engine.
func (p *Provider) Unused(ctx context.Context) (items []unused.Item, err error) {
	helpers, helpersErr := p.strayHelpers(ctx)
	locks, locksErr := listByLabel(ctx, p.Engine, holderLabel)
	tools, toolsErr := listByLabel(ctx, p.Engine, toolLabel)
	networks, networksErr := p.Engine.NetworkList(ctx, network.ListOptions{})
	if err := errors.Join(helpersErr, locksErr, toolsErr, networksErr); err != nil {
		return nil, err
	}
	for _, helper := range helpers {
		items = append(items, unused.Item{Kind: unused.Container, Name: helper.name, Remove: helper.Destroy})
	}
	for _, held := range slices.Concat(locks, tools) {
		if held.State != container.StateRunning && time.Since(time.Unix(held.Created, 0)) > abandonedAfter {
			items = append(items, unused.Item{Kind: unused.Container, Name: ownName(held), Remove: func(ctx context.Context) error {
				return p.Engine.ContainerRemove(ctx, held.ID, container.RemoveOptions{RemoveVolumes: true})
			}})
		}
	}
	for _, trial := range networks {
		if strings.HasPrefix(trial.Name, trialPrefix) && time.Since(trial.Created) > abandonedAfter {
			items = append(items, unused.Item{Kind: unused.Network, Name: trial.Name, Remove: func(ctx context.Context) error { return p.Engine.NetworkRemove(ctx, trial.ID) }})
		}
	}
	return items, nil
}

// strayHelpers returns those whose cluster has nothing else left.
func (p *Provider) strayHelpers(ctx context.Context) ([]*Container, error) {
	all, err := p.labelled(ctx, clusterLabel)
	return slices.DeleteFunc(slices.Clone(all), func(c *Container) bool {
		return slices.ContainsFunc(all, func(other *Container) bool { return other.Cluster == c.Cluster && !other.isHelper() })
	}), err
}

// DeleteStrayHelpers removes the helpers of a cluster that has nothing else left.
func (c *Cluster) DeleteStrayHelpers(ctx context.Context) error {
	helpers, err := c.Provider.strayHelpers(ctx)
	for _, helper := range helpers {
		if helper.Cluster == c.Cluster {
			err = errors.Join(err, helper.Destroy(ctx))
		}
	}
	return err
}
