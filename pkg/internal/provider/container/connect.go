package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// Name is "docker" or "podman".
func (c *clusterProvider) Name() config.Provider {
	if c.client.Engine == nil {
		return cmp.Or(c.Options.Name, config.DockerProvider)
	}
	return config.Provider(c.client.Name)
}

// Connect chooses the engine that has the cluster, or that would get it.
func (c *clusterProvider) Connect(ctx context.Context) (provider.Provider, error) {
	engines, err := engine.Choose(ctx, string(c.Options.Name))
	if err != nil {
		return nil, err
	}
	var owner *engine.Engine
	if len(engines.Engines) > 1 {
		owner, err = engineOf(ctx, engines, c.Cluster)
	}
	if err != nil {
		engines.Close()
		return nil, err
	}
	c.engines = engines
	c.client = engineClient{cmp.Or(owner, engines.Engines[0])}
	return c, nil
}

// engineOf returns the engine that has a cluster, or nil.
func engineOf(ctx context.Context, engines engine.Set, cluster string) (*engine.Engine, error) {
	for _, each := range engines.Engines {
		containers, err := engineClient{each}.list(ctx, cluster)
		if len(containers) > 0 || err != nil {
			return each, err
		}
	}
	return nil, nil
}

// Close ends the connections to the engines.
func (c *clusterProvider) Close() { c.engines.Close() }

// Engine is the cluster's.
func (c *clusterProvider) Engine() *engine.Engine { return c.client.Engine }

// Identify names no node. It keeps a name from meaning a cluster on each of two engines.
func (c *clusterProvider) Identify(ctx context.Context, desired *config.Cluster) (*config.Cluster, error) {
	named := string(c.Options.Name)
	if named == "" {
		return desired, nil
	}
	// An engine that does not answer has no cluster to mistake for this one.
	others, _ := engine.Choose(ctx, "")
	defer others.Close()
	owner, err := engineOf(ctx, others, c.Cluster)
	if err == nil && owner != nil && owner.Name != named && (named != engine.Podman || !owner.IsPodman(ctx)) {
		return nil, provider.NameConflict(desired, config.Provider(owner.Name))
	}
	if named == engine.Podman && engine.OnlyDocker() {
		c.Report.Notef("Warning: your environment points at Docker, so other commands find "+
			"this cluster only with %s=podman", engine.ChoiceVariable)
	}
	return desired, nil
}

func (c *clusterProvider) newBuilder() (*nodeimage.Builder, error) {
	store, err := cache.Default(c.Report)
	return &nodeimage.Builder{Engine: c.Engine(), Cache: store, Report: c.Report}, err
}

// CleanUp removes what killed runs have left of the cluster.
func (c *clusterProvider) CleanUp(ctx context.Context, removed []string) error {
	if len(removed) == 0 {
		if c.engines.Unreachable != nil {
			return &provider.UnavailableError{Err: fmt.Errorf("cluster %q is not on %s, and may be on an engine that "+
				"does not answer; start that, or set %s=%[2]s if the cluster is not there\n%[4]w",
				c.Cluster, c.Name(), engine.ChoiceVariable, c.engines.Unreachable)}
		}
		c.clearLock(ctx)
		orphans, err := c.client.orphanedProxies(ctx, clusterLabel+"="+c.Cluster)
		if err := errors.Join(err, destroyAll(ctx, orphans)); err != nil {
			return err
		}
	}
	// A first create may have been killed while it built the node image. Without a cache, there was no build.
	if builder, noCache := c.newBuilder(); noCache == nil {
		return builder.Sweep(ctx)
	}
	return nil
}
