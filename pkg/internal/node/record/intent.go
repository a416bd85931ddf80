package record

import "slices"

// This file has what a record says of changes that take several steps, so that the next command can finish them.

// Upgrade is there from an upgrade's beginning until every node has its version.
type Upgrade struct {
	Version      string `json:"version"`
	Source       string `json:"source"`
	DistroBinary string `json:"distroBinary,omitempty"`
	DistroImages string `json:"distroImages,omitempty"`
	// Snapshot names the one that was taken first, on the client that began the upgrade.
	Snapshot string `json:"snapshot,omitempty"`
	// Pending are the nodes that a command has yet to finish, in their order. The first may be half upgraded.
	Pending []string `json:"pending,omitempty"`
	// Cordoned are the nodes that the upgrade has cordoned, and so must uncordon.
	Cordoned []string `json:"cordoned,omitempty"`
}

// Unfinished reports whether a command is at work on the upgrade, or was cut off. It takes nil too.
func (u *Upgrade) Unfinished() bool { return u != nil && len(u.Pending) > 0 }

// Past returns a copy of u that has nothing left to do on some nodes.
func (u Upgrade) Past(names ...string) *Upgrade {
	named := func(name string) bool { return slices.Contains(names, name) }
	u.Pending = slices.DeleteFunc(slices.Clone(u.Pending), named)
	u.Cordoned = slices.DeleteFunc(slices.Clone(u.Cordoned), named)
	return &u
}

// Reconfiguring marks a node that has a backup of its settings. A command that finds the mark puts those back.
type Reconfiguring struct {
	// Restarts are the components that use the changed settings.
	Restarts []string `json:"restarts,omitempty"`
}

// Recovery is there while etcd is being rebuilt. Until that is finished, no other change is safe.
type Recovery struct {
	// Node is the control plane from which etcd starts again.
	Node string `json:"node"`
	// Snapshot is set if its objects take the place of etcd's data.
	Snapshot string `json:"snapshot,omitempty"`
	// Copy is the directory in which each control plane keeps the data that it had.
	Copy string `json:"copy"`
}
