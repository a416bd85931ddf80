package container

import (
	"context"
	"net"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// Dial connects through the agent's relay. It travels on the engine's own connection, so it
// works where published ports and the container network cannot be reached.
func (c *Container) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return node.Relay(ctx, c, network, address)
}
