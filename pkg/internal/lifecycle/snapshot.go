package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/load"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// captureTries allows for pods with volumes that start or restart during a snapshot.
const captureTries = 4

var errWritersChanged = errors.New("pods that have volumes keep starting; run the command again when they have settled")

// capture takes a snapshot.
type capture struct {
	*Cluster
	draft *snapshot.Draft
	taken snapshot.Snapshot
}

// CreateSnapshot fills a draft, and returns its description. The cluster goes on working.
func (c *Cluster) CreateSnapshot(ctx context.Context, draft *snapshot.Draft) (snapshot.Snapshot, error) {
	ctx, end := c.Bound(ctx)
	defer end()
	s := &capture{Cluster: c, draft: draft}
	err := inOrder(ctx,
		c.lock, c.observe, c.checkManageable, c.checkUndisrupted, c.checkUp, c.checkRestorable, s.describe, s.save)
	return s.taken, err
}

// checkRestorable refuses a cluster of which a snapshot or a reset would miss a part.
func (c *Cluster) checkRestorable(context.Context) error {
	return c.checkRestorableOn(c.observed.Nodes)
}

func (c *Cluster) checkRestorableOn(nodes []*observe.Node) (problems error) {
	if c.records.ExternalEtcd {
		return fmt.Errorf("cluster %q has an external etcd, which kindlike does not read or write; "+
			"use etcd's own snapshots", c.Name)
	}
	for _, n := range filter(nodes, func(n *observe.Node) bool { return !n.Up() || !n.Joined() }) {
		problems = errors.Join(problems, errors.New(c.observed.ProblemOf(n)))
	}
	return problems
}

// objectStore is for a cluster that is up.
func (c *Cluster) objectStore() objects.Store { return objects.Store{KV: c.via().Etcd.KV} }

// errUnreadable is an etcd whose contents kindlike cannot put back.
var errUnreadable = errors.New("the cluster's objects cannot be saved or reset")

func (c *Cluster) readObjects(ctx context.Context) (live objects.Set, err error) {
	err = kube.Retry(ctx, func() (err error) {
		live, err = c.objectStore().Read(ctx, "")
		return err
	})
	if err != nil {
		return nil, err
	}
	if live["namespaces/kube-system"] == nil {
		return nil, fmt.Errorf("%w: they are not under /registry in etcd; leave out the flag etcd-prefix", errUnreadable)
	}
	for _, resource := range []string{objects.Nodes, "pods", "persistentvolumes"} {
		if slices.ContainsFunc(live.Of(resource), (*objects.Object).Encrypted) {
			return nil, fmt.Errorf("%w: Nodes, Pods or PersistentVolumes are encrypted at rest; "+
				"encrypt only other resources, such as Secrets", errUnreadable)
		}
	}
	return live, nil
}

// snapshotNodes describes the members.
func (c *Cluster) snapshotNodes() (nodes []snapshot.Node) {
	for _, n := range c.records.Nodes {
		nodes = append(nodes, snapshot.Node{Name: n.KubernetesName, Role: n.Config.Role, LabelsAndTaints: n.LabelsAndTaints})
	}
	return nodes
}

// nodeNamed takes the name of a Node object, and returns nil for one that is not ours.
func (c *Cluster) nodeNamed(name string) *observe.Node {
	found := c.observed.Select(func(n *observe.Node) bool { return n.Recorded.KubernetesName == name })
	if len(found) > 0 {
		return found[0]
	}
	return nil
}

func (s *capture) describe(context.Context) error {
	rendered, err := s.renderMembers()
	s.taken = snapshot.Snapshot{
		Created: time.Now().UTC(), ClusterID: s.records.ID, KubernetesVersion: s.records.KubernetesVersion,
		Endpoint: rendered.Endpoint, Config: s.records.Members(), State: snapshot.State{Nodes: s.snapshotNodes()},
	}
	return err
}

func (s *capture) save(ctx context.Context) error {
	plan := steps.Plan{NoDiagnosis: true}
	plan.Add(steps.Step{Title: "Saving objects and volumes", Do: s.savePristine})
	plan.Add(steps.Step{Title: "Saving objects and volumes", Do: func(ctx context.Context) error {
		err := errWritersChanged
		for try := 0; try < captureTries && errors.Is(err, errWritersChanged); try++ {
			err = s.saveState(ctx)
		}
		return err
	}})
	plan.Add(steps.Step{Title: "Saving loaded images", Do: func(ctx context.Context) error {
		_, err := s.loader(s.observed.Infrastructure).Run(ctx, load.ToSnapshot(s.draft, &s.taken.Images), nil)
		return err
	}})
	return s.run(ctx, &plan)
}

func (s *capture) saveBytes(ctx context.Context, data []byte) (snapshot.Blob, error) {
	return s.draft.WriteBlob(ctx, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

func (s *capture) savePristine(ctx context.Context) error {
	b, err := s.readBaseline(ctx)
	if b != nil {
		s.taken.Pristine, err = s.saveBytes(ctx, b.Pristine)
	}
	return err
}

// localVolume is a volume whose data a snapshot has.
type localVolume struct {
	*corev1.PersistentVolume
	place
}

type place struct {
	node *observe.Node
	dir  string
}

// localVolumes also names the directories on nodes that are not the provisioner's, or not on one of our nodes.
func (c *Cluster) localVolumes(set objects.Set) (found []localVolume, others []string) {
	for _, o := range set.Of("persistentvolumes") {
		volume := objects.As[*corev1.PersistentVolume](o)
		if volume == nil || !localpath.IsLocal(volume) {
			continue
		}
		if at, ok := localpath.PlaceOf(volume); ok && c.nodeNamed(at.Node) != nil {
			found = append(found, localVolume{volume, place{c.nodeNamed(at.Node), at.Dir}})
		} else {
			others = append(others, volume.Name)
		}
	}
	return found, others
}

// writers are the running containers of the pods that mount volumes, on one node.
type writers struct {
	node *observe.Node
	ids  []string
}

func (s *capture) findWriters(ctx context.Context, live objects.Set) ([]writers, error) {
	volumes, _ := s.localVolumes(live)
	mounts := podsMounting(live, setOf(volumes, localVolume.String))
	var all []writers
	for _, n := range s.observed.Nodes {
		if !slices.ContainsFunc(volumes, func(v localVolume) bool { return v.node == n }) {
			continue
		}
		running, err := cri.List(ctx, n, cri.Running)
		if err != nil {
			return nil, err
		}
		own := writers{node: n}
		for _, container := range filter(running, func(c cri.Container) bool { return mounts[c.Labels.PodUID] }) {
			own.ids = append(own.ids, container.ID)
		}
		if len(own.ids) > 0 {
			all = append(all, own)
		}
	}
	return all, nil
}

// saveState reads etcd and the volumes while their writers are paused, so that all is as after a power cut.
func (s *capture) saveState(ctx context.Context) (err error) {
	live, err := s.readObjects(ctx)
	if err != nil {
		return err
	}
	paused, err := s.findWriters(ctx, live)
	if err != nil {
		return err
	}
	for _, each := range paused {
		thaw, failure := freeze(ctx, each.node, each.ids)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, thaw()) }()
	}
	live, err = s.readObjects(ctx)
	if err != nil {
		return err
	}
	s.taken.Objects, err = s.saveBytes(ctx, live.Encode())
	if err != nil {
		return err
	}
	saveErr := s.saveVolumes(ctx, live)
	// A writer that has started meanwhile explains a failure too.
	return cmp.Or(s.checkNoNewWriters(ctx, paused), saveErr)
}

func (s *capture) saveVolumes(ctx context.Context, live objects.Set) error {
	volumes, others := s.localVolumes(live)
	if len(others) > 0 {
		s.warn(fmt.Sprintf("the snapshot lacks the data of volumes %q, which are not the default StorageClass's", others))
	}
	volumes = filter(volumes, func(v localVolume) bool { return !localpath.GivenUp(v.PersistentVolume) })
	s.taken.Volumes = make([]snapshot.Volume, len(volumes))
	indexes := make([]int, len(volumes))
	for i := range indexes {
		indexes[i] = i
	}
	return parallel.UntilError(ctx, indexes, func(ctx context.Context, i int) error {
		v := volumes[i]
		counter, done := progress.Transfer(ctx, "saving "+v.dir)
		defer done()
		data, err := s.draft.WriteBlob(ctx, func(w io.Writer) error {
			return localpath.Save(ctx, v.node, v.dir, io.MultiWriter(w, counter))
		})
		s.taken.Volumes[i] = snapshot.Volume{Name: v.Name, Data: data}
		return err
	})
}

func (s *capture) checkNoNewWriters(ctx context.Context, paused []writers) error {
	if len(s.taken.Volumes) == 0 {
		return nil
	}
	live, err := s.readObjects(ctx)
	if err != nil {
		return err
	}
	now, err := s.findWriters(ctx, live)
	wasPaused := sets.New[string]()
	for _, each := range paused {
		wasPaused.Insert(each.ids...)
	}
	for _, each := range now {
		if !wasPaused.HasAll(each.ids...) {
			return errWritersChanged
		}
	}
	return err
}
