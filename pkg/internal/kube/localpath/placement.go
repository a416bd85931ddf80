package localpath

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/docker/go-units"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Move is the migration of a volume to another node.
type Move struct {
	Volume   *Volume
	From, To *Node
	// Unschedulable is set if its pods cannot run there, or on any other node with room.
	Unschedulable bool
}

// Loss is a volume whose data cannot be saved.
type Loss struct {
	Volume *Volume
	Node   *Node
	Reason error
	// Pinned is set if no other node can use its object.
	Pinned bool
}

// Placement is what becomes of some volumes.
type Placement struct {
	Moves  []Move
	Losses []Loss
}

// placer works out one placement.
type placer struct {
	Placement
	*Inventory
	nodes []*Node
	// targets are the volumes' new nodes, and reserved the bytes that they take on each filesystem.
	targets  map[*Volume]*Node
	reserved map[string]int64
}

func (inv *Inventory) placer(nodes []*Node) *placer {
	return &placer{Inventory: inv, nodes: nodes, targets: map[*Volume]*Node{}, reserved: map[string]int64{}}
}

// Evacuation says what becomes of the volumes of the nodes that leave. It changes nothing.
func (inv *Inventory) Evacuation(ctx context.Context, nodes []*Node) (Placement, error) {
	p := inv.placer(nodes)
	for _, from := range nodes {
		if from.Fate != Leaves {
			continue
		}
		var movable []*Volume
		for _, v := range inv.Volumes {
			switch place := placeOf(v.PersistentVolume); {
			case place != nil && *place != from.Object.Name, p.survivesInPlace(v, from):
			case place != nil:
				movable = append(movable, v)
			default:
				p.checkImmovable(ctx, v, from)
			}
		}
		for _, group := range byPod(movable) {
			if err := p.place(ctx, group, from, true); err != nil {
				for _, v := range group {
					p.Losses = append(p.Losses, Loss{Volume: v, Node: from, Reason: err, Pinned: true})
				}
			}
		}
	}
	return p.Placement, context.Cause(ctx)
}

// Stranded returns the moves that let pods run whose volumes are on a node that they can no longer use.
// A volume stays if no other node would do, or if its pod runs and nothing would replace it.
func (inv *Inventory) Stranded(ctx context.Context, nodes []*Node) ([]Move, error) {
	p := inv.placer(nodes)
	for _, from := range nodes {
		if from.Fate != Stays || from.Down {
			continue
		}
		for _, group := range byPod(inv.inUseOn(from.Object.Name)) {
			if p.stranded(group, from) {
				_ = p.place(ctx, group, from, false) // The volumes are safe where they are.
			}
		}
	}
	return p.Moves, context.Cause(ctx)
}

func (p *placer) stranded(group []*Volume, on *Node) bool {
	for _, pod := range podsOf(group) {
		usable := p.fits(pod, group, on)
		// Only our own taints, and labels, are a reason to disturb a pod that runs.
		if pod.Spec.NodeName != "" {
			usable = !replaceable(pod) || nodeSuits(pod, on.Object, on.OwnTaints)
		}
		if usable {
			return false
		}
	}
	return true
}

// survivesInPlace is true of a volume that a new node of the same name will find on the same mount.
func (p *placer) survivesInPlace(v *Volume, from *Node) bool {
	return slices.ContainsFunc(p.nodes, func(n *Node) bool {
		return n.Fate == Joins && n.Object.Name == from.Object.Name && n.shares(directoryOf(v.PersistentVolume), from)
	})
}

var errImmovable = errors.New("only volumes that the default StorageClass provisioned can be moved")

// checkImmovable notes a loss if a volume that cannot be moved has its data on a node.
func (p *placer) checkImmovable(ctx context.Context, v *Volume, on *Node) {
	if !v.admits(on.Object) {
		return
	}
	elsewhere := slices.ContainsFunc(p.nodes, func(n *Node) bool {
		return v.admits(n.Object) && (n.Fate == Stays || (n.Fate == Joins && n.Object.Name != on.Object.Name))
	})
	dir := directoryOf(v.PersistentVolume)
	reason := errImmovable
	pinned := v.pinned() && !elsewhere
	switch {
	case pinned:
	// The rest can be used on several nodes. A directory is another one on each, wherever its pod is now.
	case dir == "" || on.hostPath(dir) != "":
		return
	case len(v.podsOn(on.Object.Name)) == 0:
		used, err := measure(ctx, on, dir)
		if errors.Is(err, ErrGone) || errors.Is(err, errMissing) || (err == nil && used == 0) {
			return
		}
		reason = cmp.Or(err, reason)
	}
	p.Losses = append(p.Losses, Loss{Volume: v, Node: on, Reason: reason, Pinned: pinned})
}

// byPod groups the volumes that must be on one node, because a pod uses them together.
func byPod(all []*Volume) (groups [][]*Volume) {
	for _, v := range all {
		merged := []*Volume{v}
		var apart [][]*Volume
		for _, group := range groups {
			if slices.ContainsFunc(podsOf(group), func(pod *corev1.Pod) bool { return uses(pod, v.Spec.ClaimRef) }) {
				merged = slices.Concat(group, merged)
			} else {
				apart = append(apart, group)
			}
		}
		groups = slices.Concat(apart, [][]*Volume{merged})
	}
	return groups
}

func podsOf(group []*Volume) (pods []*corev1.Pod) {
	for _, v := range group {
		pods = append(pods, v.Pods...)
	}
	return pods
}

// fits reports whether a pod could run on a node, if group were there.
func (p *placer) fits(pod *corev1.Pod, group []*Volume, n *Node) bool {
	for _, v := range p.Volumes {
		if !uses(pod, v.Spec.ClaimRef) || slices.Contains(group, v) {
			continue
		}
		if target, moves := p.targets[v]; (moves && target != n) || (!moves && !v.admits(n.Object)) {
			return false
		}
	}
	return nodeSuits(pod, n.Object, n.Object.Spec.Taints) && podAffinityAllows(pod, n.Object, p.neighbours(podsOf(group)))
}

// neighbours returns the pods that will run, except some. One with a local volume will run where that is.
func (p *placer) neighbours(except []*corev1.Pod) (all []neighbour) {
	seen := map[types.NamespacedName]bool{}
	add := func(pod *corev1.Pod, n *Node) {
		key := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
		if n != nil && n.Fate != Leaves && !seen[key] {
			all = append(all, neighbour{pod, n.Object})
		}
		seen[key] = true
	}
	for _, pod := range except {
		add(pod, nil)
	}
	for _, v := range p.Volumes {
		if n := p.nodeOf(v); n != nil {
			for _, pod := range v.Pods {
				add(pod, n)
			}
		}
	}
	for _, pod := range p.pods {
		if pod.DeletionTimestamp == nil {
			add(pod, named(p.nodes, pod.Spec.NodeName))
		}
	}
	return all
}

// nodeOf returns where a volume that can be moved will be, as far as that is decided.
func (p *placer) nodeOf(v *Volume) *Node {
	if place := placeOf(v.PersistentVolume); place != nil {
		return cmp.Or(p.targets[v], named(p.nodes, *place))
	}
	return nil
}

// place chooses a node for a group, or says why there is none. With anywhere, keeping the data comes before the pods.
func (p *placer) place(ctx context.Context, group []*Volume, from *Node, anywhere bool) error {
	pods := podsOf(group)
	if len(pods) == 0 {
		// The best guess at a later pod is an ordinary one.
		pods = []*corev1.Pod{{}}
	}
	var fitting, others []*Node
	for _, n := range p.nodes {
		misfit := func(pod *corev1.Pod) bool { return !p.fits(pod, group, n) }
		fits := !n.Object.Spec.Unschedulable && !slices.ContainsFunc(pods, misfit)
		switch {
		case n == from || n.Fate == Leaves || n.Closed || (n.Down && !anywhere):
		case fits && n.Fate != LeavesLater:
			fitting = append(fitting, n)
		case anywhere:
			others = append(others, n)
		}
	}
	byLoad := func(a, b *Node) int { return p.load(a) - p.load(b) }
	slices.SortStableFunc(fitting, byLoad)
	slices.SortStableFunc(others, byLoad)
	problem := errors.New("there is no other node")
	for _, to := range slices.Concat(fitting, others) {
		problem = p.reserve(ctx, group, from, to)
		if problem != nil {
			continue
		}
		for _, v := range group {
			p.targets[v] = to
			unschedulable := len(v.Pods) > 0 && !slices.Contains(fitting, to)
			p.Moves = append(p.Moves, Move{Volume: v, From: from, To: to, Unschedulable: unschedulable})
		}
		return nil
	}
	return problem
}

// load counts the volumes that a node will have. One that is down comes after all others.
func (p *placer) load(n *Node) (count int) {
	if n.Down {
		count = len(p.Volumes) + 1
	}
	for _, v := range p.Volumes {
		if p.nodeOf(v) == n {
			count++
		}
	}
	return count
}

// reserve fails unless a group can be read, and has room on a node. The room of one that joins is not known yet.
func (p *placer) reserve(ctx context.Context, group []*Volume, from, to *Node) error {
	needed := map[string]int64{}
	for _, v := range group {
		dir := directoryOf(v.PersistentVolume)
		if from.shares(dir, to) {
			continue
		}
		size, err := measure(ctx, from, dir)
		if err != nil {
			return err
		}
		if to.Fate == Joins {
			continue
		}
		if err := checkVacant(ctx, v, to); err != nil {
			return err
		}
		space, err := spaceFor(ctx, to, dir)
		if err != nil {
			return fmt.Errorf("%s cannot take the volume: %w", to.Name, err)
		}
		needed[space.filesystem] += size
		if free := space.free - p.reserved[space.filesystem]; needed[space.filesystem] > free {
			return fmt.Errorf("no node has room for it: it takes %s, and %s has %s free",
				units.BytesSize(float64(needed[space.filesystem])), to.Name, units.BytesSize(float64(free)))
		}
	}
	for filesystem, size := range needed {
		p.reserved[filesystem] += size
	}
	return nil
}

// checkVacant fails if a node has something else where a volume would go.
func checkVacant(ctx context.Context, v *Volume, n *Node) error {
	dir := directoryOf(v.PersistentVolume)
	// A directory with the volume's unique name can only be the original from an earlier move.
	if strings.Contains(path.Base(dir), v.Name) {
		return nil
	}
	size, err := measure(ctx, n, dir)
	if size > 0 {
		return fmt.Errorf("%s has other files in %s; move them away", n.Name, dir)
	}
	if errors.Is(err, errMissing) {
		return nil
	}
	return err
}
