package container

import (
	"context"
	"net"

	cerrdefs "github.com/containerd/errdefs"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// EnsureAgent gives a node that kind made the agent, which Dial needs.
func (c *Container) EnsureAgent(ctx context.Context, supply func() ([]byte, error)) error {
	if _, err := c.engine.ContainerStatPath(ctx, c.id, node.AgentPath); !cerrdefs.IsNotFound(err) {
		return err
	}
	program, err := supply()
	if err != nil {
		return err
	}
	return c.engine.CopyIn(ctx, c.id, agentFile(program))
}

// Dial connects through the agent's relay. It travels on the engine's own connection, so it
// works where published ports and the container network cannot be reached.
func (c *Container) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return node.Relay(ctx, c, network, address)
}
