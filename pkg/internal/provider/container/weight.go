package container

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

const (
	// bootShares is a control plane's while it is made, when all else waits for it. It counts only on a busy
	// machine, but there against every container, so it must not last.
	bootShares = 8192
	// defaultShares has to be named, because an engine takes 0 to mean no change.
	defaultShares = 1024
	// On cgroup v2 the default weight is 100. Older runtimes turn defaultShares into 39, and linearShares into 100.
	defaultWeight = "100"
	linearShares  = 2598

	weightTimeout = 30 * time.Second
)

// resetCPUWeights gives a cluster's control planes the default CPU weight, where they still have that of their boot.
// That includes those that a killed run, or an earlier version, has left so.
func (e engineClient) resetCPUWeights(ctx context.Context, cluster string) error {
	ctx, cancel := context.WithTimeout(ctx, weightTimeout)
	defer cancel()
	containers, err := e.labelled(ctx, clusterLabel+"="+cluster)
	return errors.Join(err, parallel.Each(containers, func(c *machine) error {
		if c.role != controlPlaneRole {
			return nil
		}
		return c.resetCPUWeight(ctx)
	}))
}

func (m *machine) resetCPUWeight(ctx context.Context) error {
	details, err := m.inspect(ctx)
	// What the runtime makes of a number shows only in a container that runs.
	if err != nil || details.HostConfig.CPUShares != bootShares || !details.State.Running || details.State.Paused {
		return err
	}
	if err := m.setShares(ctx, defaultShares); err != nil {
		return err
	}
	if info, err := m.engine.Info(ctx); err != nil || info.CgroupVersion != "2" {
		return err
	}
	weight, err := node.Output(ctx, m, "cat", "/sys/fs/cgroup/cpu.weight")
	if err != nil || strings.TrimSpace(weight) == defaultWeight {
		return err
	}
	return m.setShares(ctx, linearShares)
}

func (m *machine) setShares(ctx context.Context, shares int64) error {
	return m.update(ctx, container.UpdateConfig{Resources: container.Resources{CPUShares: shares}})
}
