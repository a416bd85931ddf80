package provider

import (
	"context"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

// FaultProvider is a [Provider] whose machines can be given faults. Each machine keeps and ends its own.
// All times are on the client's clock, and the machines are as Discover returned them.
type FaultProvider interface {
	// Faults returns those that a machine has and that are not over, whether or not it runs.
	Faults(context.Context, Machine) ([]protocol.Fault, error)
	// EnableFaults installs what enforces faults on machines that are to get one. It may take long.
	EnableFaults(context.Context, []Machine) error
	// PutFaults adds, replaces or clears faults. If the machine runs, that has taken effect when it returns.
	PutFaults(context.Context, Machine, []protocol.Fault) error
}
