package container

import (
	"context"
	"errors"
	"fmt"

	"github.com/docker/go-units"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

const (
	// cpuPeriod is in microseconds. Docker's NanoCPUs would keep a node from starting on a machine that has shrunk.
	cpuPeriod = 100_000
	// systemMemory is for the kubelet, containerd and the eviction margin. Without it, pods that fill the node would
	// have the kernel choose among all its processes, and systemd goes before a Guaranteed pod.
	systemMemory = 512 * units.MiB
	// controlPlaneMemory is for a control plane that is not made of pods.
	controlPlaneMemory = units.GiB
)

// memoryLimit is that of the container of a node that has a size.
func memoryLimit(desired config.Node, requirements node.HostRequirements) int64 {
	limit := desired.Resources.MemoryBytes() + systemMemory
	if requirements.Services[desired.Role] != "" && desired.Role == config.ControlPlane {
		limit += controlPlaneMemory
	}
	return limit
}

// limit gives a node's container its size, and tells the agent, which tells the kubelet.
func (d *definition) limit(desired config.Node, requirements node.HostRequirements) {
	if milliCPU := desired.Resources.MilliCPU(); milliCPU > 0 {
		d.host.CPUPeriod, d.host.CPUQuota = cpuPeriod, milliCPU*cpuPeriod/1000
		d.Env = append(d.Env, fmt.Sprint(protocol.MilliCPUVariable, "=", milliCPU))
	}
	if memory := desired.Resources.MemoryBytes(); memory > 0 {
		d.host.Memory = memoryLimit(desired, requirements)
		// This counts memory and swap together, so it allows no swap.
		d.host.MemorySwap = d.host.Memory
		d.Env = append(d.Env, fmt.Sprint(protocol.MemoryVariable, "=", memory))
	}
}

// checkResources refuses a size that the engine would not enforce, or that a node could not reach.
func (c *clusterProvider) checkResources(ctx context.Context, request provider.Request) (problems error) {
	for _, i := range request.New {
		desired := request.Config.Nodes[i]
		if desired.Resources == (config.Resources{}) {
			continue
		}
		info, err := c.client.Info(ctx)
		if err != nil {
			return err
		}
		refuse := func(name, format string, args ...any) {
			field := request.Config.Locate(fmt.Sprintf("nodes[%d].resources.%s", i, name))
			problems = errors.Join(problems, fmt.Errorf("%s: %s", field, fmt.Sprintf(format, args...)))
		}
		// Docker only warns of a limit that it drops. Podman fails by itself, and misreports what it can do.
		podman := c.client.IsPodman(ctx)
		const unsupported = "the engine's kernel cannot limit that; remove the field, or see 'kindlike doctor'"
		switch size := desired.Resources; {
		case size.CPU == "":
		case !info.CPUCfsQuota && !podman:
			refuse("cpu", unsupported)
		case size.MilliCPU() > 1000*int64(info.NCPU):
			refuse("cpu", "%s is more than the %d that the engine's machine has; ask for less", size.CPU, info.NCPU)
		}
		switch limit := memoryLimit(desired, request.Requirements); {
		case desired.Resources.Memory == "":
		case !info.MemoryLimit && !podman:
			refuse("memory", unsupported)
		case limit > info.MemTotal:
			refuse("memory", "the node needs %s with its own services, and the engine's machine has %s; ask for less",
				units.BytesSize(float64(limit)), units.BytesSize(float64(info.MemTotal)))
		}
	}
	return problems
}
