package lifecycle

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// restoredVolume is a volume of the target, and its saved data.
type restoredVolume struct {
	localVolume
	data snapshot.Blob
}

func (v localVolume) String() string {
	return (&localpath.Volume{PersistentVolume: v.PersistentVolume}).String()
}

func (c *Cluster) placesOf(set objects.Set) map[place]bool {
	volumes, _ := c.localVolumes(set)
	return setOf(volumes, func(v localVolume) place { return v.place })
}

func setOf[T any, K comparable](all []T, keyOf func(T) K) map[K]bool {
	set := make(map[K]bool, len(all))
	for _, each := range all {
		set[keyOf(each)] = true
	}
	return set
}

// compareVolumes reads a volume's data only where pods may be kept. Otherwise all that the target has is put back.
func (p *restorePass) compareVolumes(ctx context.Context) error {
	inTarget, _ := p.localVolumes(p.target)
	byName := map[string]localVolume{}
	for _, v := range inTarget {
		byName[v.Name] = v
	}
	var saved []restoredVolume
	for _, volume := range p.state.Volumes {
		v, found := byName[volume.Name]
		if !found {
			return fmt.Errorf("the snapshot has data for %q, which is no volume of the default StorageClass; "+
				"take it again", volume.Name)
		}
		saved = append(saved, restoredVolume{v, volume.Data})
	}
	unchanged := parallel.Map(saved, func(v restoredVolume) bool {
		if !p.KeepPods {
			return false
		}
		sum, err := localpath.Digest(ctx, v.node, v.dir)
		return err == nil && sum == v.data.Digest.Encoded()
	})
	p.rewind.ChangedVolumes = map[string]bool{}
	for i, v := range saved {
		if unchanged[i] {
			p.unchanged = append(p.unchanged, v)
		} else {
			p.putBack(v)
		}
	}
	p.findDiscarded()
	return nil
}

func (p *restorePass) putBack(v restoredVolume) {
	p.restored = append(p.restored, v)
	p.rewind.ChangedVolumes[v.Name] = true
}

// restoreUnguarded puts back the unchanged volumes too, but for those that only pods which are kept use.
// A pod that is removed may write until it is killed. It reports whether there were any.
func (p *restorePass) restoreUnguarded() (found bool) {
	if len(p.unchanged) == 0 {
		return false
	}
	live, removed := claimsOf(p.live.Of("pods")), claimsOf(p.change.DeletePods)
	var guarded []restoredVolume
	for _, v := range p.unchanged {
		if live[v.String()] && !removed[v.String()] {
			guarded = append(guarded, v)
		} else {
			p.putBack(v)
			found = true
		}
	}
	p.unchanged = guarded
	return found
}

func claimsOf(pods []*objects.Object) map[string]bool {
	claims := map[string]bool{}
	for _, o := range pods {
		if pod := objects.As[*corev1.Pod](o); pod != nil {
			for _, claim := range localpath.ClaimsOf(pod) {
				claims[claim] = true
			}
		}
	}
	return claims
}

// podsMounting has the UIDs of all pods, and is true for those that mount one of the claims.
func podsMounting(set objects.Set, claims map[string]bool) map[string]bool {
	mounts := map[string]bool{}
	for _, o := range set.Of("pods") {
		if pod := objects.As[*corev1.Pod](o); pod != nil {
			mounts[string(pod.UID)] = slices.ContainsFunc(localpath.ClaimsOf(pod), func(c string) bool { return claims[c] })
		}
	}
	return mounts
}

// findDiscarded includes a volume of the target that has been moved to another node since.
func (p *restorePass) findDiscarded() {
	live, _ := p.localVolumes(p.live)
	inTarget := p.placesOf(p.target)
	p.discarded = filter(live, func(v localVolume) bool { return !inTarget[v.place] })
}

func (p *restorePass) stageVolumes(ctx context.Context) error {
	live := p.placesOf(p.live)
	return parallel.UntilError(ctx, p.restored, func(ctx context.Context, v restoredVolume) (err error) {
		if p.isClone() && !live[v.place] {
			err = localpath.Claim(ctx, v.node, v.dir)
		}
		if err == nil {
			err = streamBlob(ctx, p.blobs, v.data, func(archive io.Reader) error {
				return localpath.Stage(ctx, v.node, v.dir, archive)
			})
		}
		if err != nil {
			return fmt.Errorf("volume %s on node %s: %w", v, v.node.Name(), err)
		}
		return nil
	})
}

// discardedOn returns the directories of a node's discarded volumes.
func (p *restorePass) discardedOn(n *observe.Node) (dirs []string) {
	// Where nodes share a mount, the place that a volume was moved to is the one that it comes back to.
	returns := setOf(p.restored, func(v restoredVolume) string { return v.dir })
	for _, v := range p.discarded {
		if v.node == n && (!returns[v.dir] || n.Recorded.Config.ExtraMounts == nil) {
			dirs = append(dirs, v.dir)
		}
	}
	return dirs
}

func (p *restorePass) swapVolumes(ctx context.Context, n *observe.Node) error {
	var staged []string
	for _, v := range filter(p.restored, func(v restoredVolume) bool { return v.node == n }) {
		staged = append(staged, v.dir)
	}
	discarded := p.discardedOn(n)
	if len(staged)+len(discarded) == 0 {
		return nil
	}
	at, err := localpath.Swap(ctx, n, staged, discarded)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(staged) > 0 {
		p.swapped[n] = at
	}
	return err
}

// discardLateVolumes removes the data of the volumes that were provisioned just as the first round was written.
func (p *restorePass) discardLateVolumes(ctx context.Context, deleted []*objects.Object) error {
	late := objects.Set{}
	for _, o := range filter(deleted, func(o *objects.Object) bool { return p.target[o.Key] == nil }) {
		late[o.Key] = o
	}
	volumes, _ := p.localVolumes(late)
	for _, v := range volumes {
		if _, err := localpath.Swap(ctx, v.node, nil, []string{v.dir}); err != nil {
			return err
		}
		if err := localpath.Sweep(ctx, v.node); err != nil {
			return err
		}
	}
	return nil
}

// halfProvisioned returns the directories that the provisioner may have made on a node for claims that are discarded.
// They have no PersistentVolume yet.
func (p *restorePass) halfProvisioned(n *observe.Node) (dirs []string) {
	for _, o := range p.live.Of("persistentvolumeclaims") {
		claim, saved := objects.As[*corev1.PersistentVolumeClaim](o), p.target[o.Key]
		if claim == nil || (saved != nil && saved.Meta().UID == claim.UID) {
			continue
		}
		if at, ok := localpath.PlaceBeingMade(claim); ok && at.Node == n.Recorded.KubernetesName {
			dirs = append(dirs, at.Dir)
		}
	}
	return dirs
}

// startAllowance is how long after its creation a container may still be mounting its volumes.
const startAllowance = time.Second

// checkLateWriters has the pass repeated if a removed pod may have mounted the restored data, and written to it.
func (p *restorePass) checkLateWriters(ctx context.Context, n *observe.Node, exists map[string]bool) error {
	p.mu.Lock()
	swapped, hasVolumes := p.swapped[n]
	p.mu.Unlock()
	if !hasVolumes {
		return nil
	}
	running, err := cri.List(ctx, n, cri.Running)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, container := range running {
		late := !exists[container.Labels.PodUID] && container.Created().After(swapped.Add(-startAllowance))
		mounts, known := p.mountsRestored[container.Labels.PodUID]
		p.stale = p.stale || (late && (mounts || !known))
	}
	return err
}

// withVolumes looks at the volumes as a change of nodes would, and then runs one of its phases.
func (r *reset) withVolumes(ctx context.Context, then func(*reconcile, context.Context) error) error {
	return r.Effect(func() error {
		rendered, err := r.renderMembers()
		if err != nil {
			return err
		}
		asItIs := &reconcile{Cluster: r.Cluster, change: planner.Change{Target: r.records.Members()}}
		asItIs.draft.Rendered = rendered
		if err := asItIs.checkVolumes(ctx); err != nil {
			return err
		}
		return then(asItIs, ctx)
	})
}

// finishMoves comes before the reset deletes the journal of a move that was cut off, which alone knows of the copy.
func (r *reset) finishMoves(ctx context.Context) error {
	if !slices.ContainsFunc(r.pass.live.Of("configmaps"), isJournal) {
		return nil
	}
	r.pass.stale = true
	return r.withVolumes(ctx, (*reconcile).finishVolumeMoves)
}

func isJournal(o *objects.Object) bool { return localpath.IsJournal(o.Meta()) }

// moveStrandedVolumes is for other nodes than the saved ones, as when a worker has joined and tainted a volume's node.
func (r *reset) moveStrandedVolumes(ctx context.Context) error {
	sameNodes := r.Snapshot != nil && !r.isClone() && reflect.DeepEqual(r.state.Nodes, r.snapshotNodes())
	if sameNodes || len(r.state.Volumes) == 0 {
		return nil
	}
	return r.withVolumes(ctx, (*reconcile).moveStrandedVolumes)
}
