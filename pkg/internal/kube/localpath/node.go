package localpath

import (
	"context"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// Fate is what a change does with a node.
type Fate int

// The fates.
const (
	Stays Fate = iota
	Leaves
	// Joins is for a node that does not exist yet.
	Joins
	// LeavesLater is for one that can hold volumes until then.
	LeavesLater
)

// Node is a node as it will be after a change.
type Node struct {
	// Name is the machine's.
	Name   string
	Fate   Fate
	Object *corev1.Node
	// OwnTaints are those that kindlike gives it.
	OwnTaints []corev1.Taint
	Mounts    []config.Mount
	// Down is set while it runs no pods, and Closed if it is to take no volumes.
	Down, Closed bool
	// Open returns a node whose commands see a directory of this one. It is nil for a node that joins.
	Open func(ctx context.Context, dir string) (node.Node, error)
}

// hostPath says where on the engine's host a directory of the node lies, or is "" if it is the node's own.
func (n *Node) hostPath(dir string) (found string) {
	var longest int
	for _, mount := range n.Mounts {
		target := path.Clean(mount.ContainerPath)
		if rest, below := strings.CutPrefix(dir+"/", target+"/"); below && len(target) > longest {
			found = path.Join(mount.HostPath, rest)
			longest = len(target)
		}
	}
	return found
}

// shares reports whether two nodes mount a directory from the same place.
func (n *Node) shares(dir string, other *Node) bool {
	return n.hostPath(dir) != "" && n.hostPath(dir) == other.hostPath(dir)
}

func named(nodes []*Node, name string) *Node {
	for _, n := range nodes {
		if n.Object.Name == name && n.Fate != Joins {
			return n
		}
	}
	return nil
}
