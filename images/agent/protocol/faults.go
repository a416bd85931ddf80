package protocol

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"time"
)

// The faults of a node container.
const (
	// FaultsDir has a file for each [Fault] that the node has a part in.
	FaultsDir   = ConfigDir + "/faults"
	FaultFormat = 1

	// FaultsUnit puts the faults back after a boot, and ends each when its time is up.
	FaultsUnit     = "kindlike-faults.service"
	FaultsUnitFile = unitDir + FaultsUnit
	FaultsUnitLink = unitDir + "multi-user.target.wants/" + FaultsUnit
)

// FaultKind says what a fault does.
type FaultKind string

// The kinds of fault.
const (
	Partition FaultKind = "partition"
	Loss      FaultKind = "loss"
	Delay     FaultKind = "delay"
	Rate      FaultKind = "rate"
	Pause     FaultKind = "pause"
)

// Fault is one node's copy of an injected fault.
type Fault struct {
	FormatVersion int       `json:"formatVersion"`
	Kind          FaultKind `json:"kind"`
	// Nodes is one side of a partition, and otherwise a single node. From is the other side, or empty for the rest.
	Nodes []string `json:"nodes"`
	From  []string `json:"from,omitempty"`

	Percent       float64       `json:"percent,omitempty"`
	Latency       time.Duration `json:"latency,omitempty"`
	Jitter        time.Duration `json:"jitter,omitempty"`
	BitsPerSecond int64         `json:"bitsPerSecond,omitempty"`
	// Unreachable are the machines that a partition keeps this node from.
	Unreachable []netip.Addr `json:"unreachable,omitempty"`

	// Until is zero for a fault that lasts until it is cleared.
	Until time.Time `json:"until,omitzero"`
	// Cleared stands in for the file's removal, which an engine cannot do in a stopped container.
	Cleared bool `json:"cleared,omitempty"`
}

// Path is the same for faults of one kind on the same nodes, so the later takes the place of the earlier.
func (f Fault) Path() string {
	sum := sha256.Sum256(fmt.Append(nil, f.Nodes, f.From))
	return fmt.Sprintf("%s/%s-%x.json", FaultsDir, f.Kind, sum[:6])
}

// IsOver reports whether the fault has been cleared, or its time is up.
func (f Fault) IsOver(now time.Time) bool {
	return f.Cleared || (!f.Until.IsZero() && !now.Before(f.Until))
}
