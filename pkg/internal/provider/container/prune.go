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

// abandonedAfter is far longer than any run keeps a trial network, or leaves a lock or a one-off container unstarted.
const abandonedAfter = time.Minute

// leftovers returns what killed runs, and containers removed by hand, have left on the engine.
func (e engineClient) leftovers(ctx context.Context) (items []unused.Item, err error) {
	proxies, proxiesErr := e.orphanedProxies(ctx, clusterLabel)
	locks, locksErr := e.labelled(ctx, holderLabel)
	oneOffs, oneOffsErr := e.labelled(ctx, oneOffLabel)
	networks, networksErr := e.NetworkList(ctx, network.ListOptions{})
	if err := errors.Join(proxiesErr, locksErr, oneOffsErr, networksErr); err != nil {
		return nil, err
	}
	for _, proxy := range proxies {
		items = append(items, unused.Item{Kind: unused.Container, Name: proxy.name, Remove: proxy.Destroy})
	}
	for _, held := range slices.Concat(locks, oneOffs) {
		if !held.running() && time.Since(held.created) > abandonedAfter {
			items = append(items, unused.Item{Kind: unused.Container, Name: held.name, Remove: held.removeIfStopped})
		}
	}
	for _, trial := range networks {
		if strings.HasPrefix(trial.Name, trialPrefix) && time.Since(trial.Created) > abandonedAfter {
			remove := func(ctx context.Context) error { return e.NetworkRemove(ctx, trial.ID) }
			items = append(items, unused.Item{Kind: unused.Network, Name: trial.Name, Remove: remove})
		}
	}
	return items, nil
}

// orphanedProxies returns the Service proxies with the label whose cluster has nothing else left.
func (e engineClient) orphanedProxies(ctx context.Context, label string) ([]*machine, error) {
	all, err := e.labelled(ctx, label)
	alive := map[string]bool{}
	for _, m := range all {
		alive[m.cluster] = alive[m.cluster] || !m.isServiceProxy()
	}
	return slices.DeleteFunc(all, func(m *machine) bool { return alive[m.cluster] }), err
}

func (m *machine) removeIfStopped(ctx context.Context) error {
	return m.engine.ContainerRemove(ctx, m.id, container.RemoveOptions{RemoveVolumes: true})
}
