package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/load"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/imageload"
	"github.com/kindlike/kindlike/pkg/internal/node/logexport"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// This file is for the verbs that need only machines, and so work on broken clusters and on kind's.

// Machines returns what there is of a cluster that this version of kindlike can manage. It takes no lock.
func (c *Cluster) Machines(ctx context.Context) (provider.Infrastructure, error) {
	infra, err := c.infrastructure(ctx)
	switch {
	case !infra.Exists() || ctx.Err() != nil:
		return infra, cmp.Or(err, context.Cause(ctx), error(&NotFoundError{Name: c.Name}))
	case err != nil:
		c.Log.Info("going on with machines that could not be examined: " + err.Error())
	case c.records.Config != nil:
		// This session has read or written the record already.
		return infra, nil
	}
	return infra, refuseNewer(ctx, infra.Machines)
}

// Node connects to one machine, whatever has become of the others.
func (c *Cluster) Node(ctx context.Context, name string) (node.Node, error) {
	connected, err := c.Connect(ctx)
	if err != nil {
		return nil, err
	}
	n, err := connected.Node(ctx, name)
	if err != nil {
		return nil, err
	}
	return n, refuseNewer(ctx, []provider.Machine{{Node: n}})
}

// refuseNewer reads the first record that there is. Half-made clusters and kind's have
// none, and a damaged one must not keep a cluster from being deleted.
func refuseNewer(ctx context.Context, machines []provider.Machine) error {
	for _, m := range filter(machines, func(m provider.Machine) bool { return m.Problem == nil }) {
		if _, err := record.Read(ctx, m); err == nil || format.IsTooNew(err) {
			return err
		}
	}
	return nil
}

// Describe returns the machines and their record, and each node's version of Kubernetes. It asks no API server.
func (c *Cluster) Describe(ctx context.Context) (observed *observe.Cluster, versions []string, err error) {
	if err := inOrder(ctx, c.discover, c.checkExists); err != nil {
		return nil, nil, err
	}
	return c.observed, parallel.Map(c.observed.Nodes, func(n *observe.Node) string {
		// Nodes may have different versions, and kind's clusters have no record.
		if !n.Gone && n.Problem == nil && (c.capabilities.NodeImages || c.records.Upgrade != nil) {
			if installed, err := n.Updater.Installed(ctx); err == nil {
				return installed.Version.String()
			}
		}
		return c.records.KubernetesVersion
	}), nil
}

// Load copies images into the named nodes, or with no names, into all.
func (c *Cluster) Load(
	ctx context.Context, names []string, source func(provider.Provider) load.Source,
) ([]imageload.Loaded, error) {
	infra, err := c.Machines(ctx)
	if err != nil {
		return nil, err
	}
	return c.loader(infra, names...).Run(ctx, source(c.provider), c.Report)
}

func (c *Cluster) loader(infra provider.Infrastructure, names ...string) load.Load {
	return load.Load{
		Cluster: c.Name, Capabilities: c.capabilities, Machines: infra.Machines, Nodes: names, Report: c.Report,
	}
}

// ExportLogs fills a directory, by default a new temporary one, and returns it.
// A node that cannot be reached says so in each of its files.
func (c *Cluster) ExportLogs(ctx context.Context, dir string) (string, error) {
	infra, err := c.Machines(ctx)
	if err != nil {
		return dir, err
	}
	var nodes []logexport.Node
	for _, m := range infra.Machines {
		n, ok := m.Node.(logexport.Node)
		if !ok {
			return dir, fmt.Errorf("export logs is not supported with the provider %s; use 'kindlike exec'", c.connector.Name())
		}
		nodes = append(nodes, n)
	}
	var engineInfo func(context.Context, io.Writer) error
	if onEngine, ok := c.provider.(provider.EngineProvider); ok {
		engineInfo = onEngine.WriteEngineInfo
	}
	if dir == "" {
		dir, err = os.MkdirTemp("", "kindlike-logs-")
		if err != nil {
			return "", err
		}
	}
	return dir, logexport.Export(ctx, dir, nodes, engineInfo, c.Report)
}
