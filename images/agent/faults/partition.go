//go:build linux

package faults

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kindlike/kindlike/images/agent/system"
)

// nowhere is the hardware address of IEEE 802.3's flow control, which no bridge passes on.
const nowhere = "01:80:c2:00:00:01"

// setUnreachable gives machines a hardware address that leads nowhere. That drops every packet which has one of them
// as its next hop, whichever pod network sent it and whatever its own addresses are, and no sender gets an error.
func setUnreachable(device string, machines []netip.Addr) error {
	output, err := system.Run("ip", "-json", "neighbour", "show", "dev", device, "nud", "permanent")
	if err != nil {
		return err
	}
	var neighbours []struct {
		Address  netip.Addr `json:"dst"`
		Hardware string     `json:"lladdr"`
	}
	if err := json.Unmarshal(output, &neighbours); err != nil {
		return fmt.Errorf("reading the neighbours: %w", err)
	}
	var commands []string
	for _, n := range neighbours {
		if n.Hardware == nowhere && !slices.Contains(machines, n.Address) {
			commands = append(commands, fmt.Sprintf("neighbour delete %s dev %s", n.Address, device))
		}
	}
	for _, address := range machines {
		commands = append(commands,
			fmt.Sprintf("neighbour replace %s dev %s lladdr %s nud permanent", address, device, nowhere))
	}
	if len(commands) == 0 {
		return nil
	}
	return system.IPBatch(commands)
}
