package lifecycle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/rewind"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// ResetOptions say what a cluster goes back to.
type ResetOptions struct {
	// Snapshot is nil for the cluster's baseline.
	Snapshot *snapshot.Opened
	// KeepPods leaves users' pods running if their spec and volumes have not changed.
	KeepPods bool
	// Confirm, if set, is asked before any change. Its error ends the verb.
	Confirm func(Difference) error
}

// Difference names what a reset changes, as "pods default/web".
type Difference struct {
	// Discarded were made since, Restored were changed or deleted, and Restarted are pods that are made again.
	Discarded, Restored, Restarted []string
	// DiscardedVolumes lose their data, and that of RestoredVolumes is replaced. They are named by their claims.
	DiscardedVolumes, RestoredVolumes []string
}

// reset puts a running cluster back to a saved state.
type reset struct {
	*Cluster
	ResetOptions
	baseline *baseline
	// holders are the control planes to read that from, by default those that work.
	holders []*observe.Node

	// state, blobs and saved are the snapshot's or the baseline's. target is saved, made to fit this cluster.
	state         snapshot.State
	blobs         snapshot.Reader
	saved, target objects.Set
	// nodeNames maps the saved nodes to the cluster's.
	nodeNames map[string]string

	pass       *restorePass
	difference Difference
	// addonsDiffered is set if the target has other add-ons than the cluster.
	addonsDiffered bool
}

// Reset returns when the cluster is usable, and nothing that was removed still runs.
func (c *Cluster) Reset(ctx context.Context, options ResetOptions) (Difference, error) {
	ctx, end := c.Bound(ctx)
	defer end()
	r := &reset{Cluster: c, ResetOptions: options}
	err := inOrder(ctx,
		c.lock,
		c.observeWithoutFaults,
		c.checkManageable,
		c.checkUp,
		c.checkRestorable,
		r.loadBaseline,
		r.chooseTarget,
		r.keepAddonCRDs,
		r.compare,
		r.confirm,
		r.finishMoves,
		r.restore,
		r.moveStrandedVolumes,
		r.followAddons,
		r.applyManifests,
	)
	return r.difference, err
}

// CheckSnapshot refuses a snapshot whose objects a cluster of this distribution and version might not understand.
func CheckSnapshot(s snapshot.Snapshot, distribution config.Distro, version kubeversion.Version) error {
	theirs, err := kubeversion.Parse(s.KubernetesVersion)
	if err != nil {
		return fmt.Errorf("the snapshot %q is damaged: %w", s.Name, err)
	}
	if own := s.Config.WithDefaults().Distro; own != distribution || theirs.Minor != version.Minor {
		return fmt.Errorf("the snapshot %q is of %s with Kubernetes %s, and this cluster has %s with %s; "+
			"use a cluster of the snapshot's distribution and minor version", s.Name, own, theirs, distribution, version)
	}
	return nil
}

// isClone reports whether the snapshot is another cluster's.
func (r *reset) isClone() bool {
	if r.Snapshot == nil {
		return false
	}
	// The first release gave clusters on some providers no ID.
	return r.Snapshot.ClusterID != r.records.ID || r.Snapshot.Config.Name != r.Name
}

func (r *reset) loadBaseline(ctx context.Context) (err error) {
	if r.Snapshot != nil {
		version, _ := kubeversion.Parse(r.records.KubernetesVersion) // The record has been rendered before.
		if err := CheckSnapshot(r.Snapshot.Snapshot, r.records.Members().WithDefaults().Distro, version); err != nil {
			return err
		}
		if !r.isClone() && !r.records.Updated {
			return nil
		}
	}
	if r.holders == nil {
		r.holders = r.baselineHolders()
	}
	r.baseline, err = readBaselineOn(ctx, r.holders)
	switch {
	case err != nil || r.baseline != nil || (r.Snapshot != nil && !r.isClone()):
		return err
	case r.Snapshot != nil:
		return fmt.Errorf("the snapshot %q is of another cluster, and cluster %q has no baseline to put it on; "+
			"run 'kindlike create cluster --from-snapshot %[1]s'", r.Snapshot.Name, r.Name)
	}
	return fmt.Errorf("cluster %q has no baseline, as when an earlier kindlike or --no-wait has made it; "+
		"take a snapshot with 'kindlike create snapshot clean --name %[1]s', and reset with --snapshot clean", r.Name)
}

func readSet(ctx context.Context, from snapshot.Reader, blob snapshot.Blob) (objects.Set, error) {
	if blob == (snapshot.Blob{}) {
		return nil, nil
	}
	var data bytes.Buffer
	if err := from.ReadBlob(ctx, blob, &data); err != nil {
		return nil, err
	}
	return objects.Parse(data.Bytes())
}

// previewsCreate is true in the dry run of a cluster that does not exist, where there is nothing to compare with.
func (r *reset) previewsCreate() bool { return r.via().Etcd == nil }

func (r *reset) chooseTarget(ctx context.Context) (err error) {
	if r.Snapshot == nil {
		b := r.baseline
		r.state, r.blobs = snapshot.State{Nodes: b.Nodes, Volumes: b.Volumes}, b
		if b.Applied != nil {
			r.state.Nodes = b.AppliedNodes
		}
		r.saved, err = objects.Parse(b.latest())
	} else {
		r.state, r.blobs = r.Snapshot.State, r.Snapshot
		r.saved, err = readSet(ctx, r.blobs, r.state.Objects)
	}
	if err != nil {
		return err
	}
	if r.saved["namespaces/kube-system"] == nil {
		return errors.New("the snapshot is damaged: it lacks the namespace kube-system")
	}
	r.nodeNames = rewind.MapNodes(r.state.Nodes, r.snapshotNodes())
	r.target, err = rewind.RenameNodes(r.saved, r.nodeNames)
	if err != nil {
		return err
	}
	if r.isClone() && !r.previewsCreate() {
		return r.transplant(ctx)
	}
	// A snapshot may be older than the cluster's version or settings.
	if r.Snapshot == nil || r.baseline == nil || !r.records.Updated {
		return nil
	}
	pristine, err := objects.Parse(r.baseline.Pristine)
	if err == nil {
		r.target, err = rewind.Follow(r.target, pristine)
	}
	return err
}

// latest is the last of the baseline's states that it has.
func (b *baseline) latest() []byte {
	for _, state := range [][]byte{b.Applied, b.Cloned} {
		if state != nil {
			return state
		}
	}
	return b.Pristine
}

// transplant puts the user's part of another cluster on this cluster's own objects.
func (r *reset) transplant(ctx context.Context) error {
	rendered, err := r.renderMembers()
	if err != nil {
		return err
	}
	clone := rewind.Clone{Saved: r.target, TheirEndpoint: r.Snapshot.Endpoint, OurEndpoint: rendered.Endpoint}
	clone.Theirs, err = readSet(ctx, r.blobs, r.Snapshot.Pristine)
	if err != nil {
		return err
	}
	clone.Ours, err = objects.Parse(r.baseline.Pristine)
	if err != nil {
		return err
	}
	target, lost, err := clone.Target()
	if len(lost) > 0 {
		r.warn(fmt.Sprintf("this cluster keeps its own %q, as encrypted or custom objects cannot be merged", lost))
	}
	r.target = target
	return err
}

func (r *reset) compare(ctx context.Context) (err error) {
	r.pass, err = r.newPass(ctx)
	if err == nil {
		r.difference = r.pass.describe()
	}
	return err
}

func (r *reset) confirm(context.Context) error {
	if r.Confirm == nil {
		return nil
	}
	return r.Effect(func() error {
		defer r.StopClock()()
		asked := time.Now()
		err := r.Confirm(r.difference)
		r.pass.stale = time.Since(asked) > time.Second
		return err
	})
}

// mostPasses allows for deletions that were under way, and for pods that started just as their volumes were swapped.
const mostPasses = 4

func (r *reset) restore(ctx context.Context) (err error) {
	for range mostPasses {
		if r.pass.stale {
			r.pass, err = r.newPass(ctx)
			if err != nil {
				return err
			}
		}
		if err := r.pass.execute(ctx); err != nil {
			return fmt.Errorf("%w\nRun the command again to finish the reset", err)
		}
		if !r.pass.stale {
			return nil
		}
	}
	return errors.New("something keeps changing the cluster during the reset; stop its clients, and run the command again")
}

// applyManifests is for a baseline whose manifests or add-ons have changed since it was saved.
func (r *reset) applyManifests(ctx context.Context) error {
	if r.Snapshot != nil {
		return nil
	}
	if current := r.baseline.Applied != nil || len(r.baseline.Manifests) == 0; current && !r.addonsDiffered {
		return nil
	}
	installer := addons.Installer{Session: r.Session, Manifests: r.baseline.Manifests}
	plan := installer.PlanManifests(r.records.Config, r.via().API)
	plan.Then(steps.Step{Title: savingBaseline, Do: func(ctx context.Context) error {
		if err := r.captureApplied(ctx, r.baseline); err != nil {
			return err
		}
		return r.writeBaseline(ctx, r.baseline)
	}})
	return r.run(ctx, plan)
}

// asBaseline returns the target as a clone's later resets need it: with its own Nodes, and its tokens issued.
func (r *reset) asBaseline(ctx context.Context) (objects.Set, error) {
	live, err := r.readObjects(ctx)
	if err != nil {
		return nil, err
	}
	// The snapshot's workloads run by now, and what they write does not go with the volumes as they were saved.
	cloned := maps.Clone(r.target)
	reissued := sets.New(r.pass.reissued...)
	for key, o := range live {
		if o.Resource() == objects.Nodes || reissued.Has(key) {
			cloned[key] = o
		}
	}
	return cloned, nil
}
