package lifecycle

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/load"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/rewind"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const (
	restoringObjects = "Restoring objects"
	restoringLabels  = "Restoring labels and taints"
	stoppingRemoved  = "Stopping removed pods"
	checkingRemains  = "Checking that nothing is left"
)

// restorePass writes the difference between a cluster and its target once. It keeps nothing of an earlier pass,
// so a reset that was cut off is finished by the next.
type restorePass struct {
	*reset
	live   objects.Set
	rewind rewind.Rewind
	change rewind.Change
	// restored are the volumes whose data is put back, unchanged those that need none, and discarded those that go.
	restored, unchanged []restoredVolume
	discarded           []localVolume
	// mountsRestored says, by a live pod's UID, whether it mounts one of the restored volumes.
	mountsRestored map[string]bool
	// reissued has the keys of the token Secrets that this cluster has filled anew.
	reissued []string

	mu sync.Mutex
	// swapped has, by node, when its volumes were swapped.
	swapped map[*observe.Node]time.Time
	// stale is set if the pass cannot be relied on, and another must follow.
	stale bool
}

func (r *reset) newPass(ctx context.Context) (_ *restorePass, err error) {
	defer r.Timeline.Begin("Comparing")()
	p := &restorePass{reset: r, swapped: map[*observe.Node]time.Time{}}
	if !r.previewsCreate() {
		p.live, err = r.readObjects(ctx)
		if err != nil {
			return nil, err
		}
	}
	// k0s and k3s update their objects in the background, and the baseline may have missed that.
	if r.records.Updated {
		r.target, err = rewind.Follow(r.target, p.live)
		if err != nil {
			return nil, err
		}
	}
	p.rewind = rewind.Rewind{Target: r.target, KeepPods: r.KeepPods}
	if err := p.compareVolumes(ctx); err != nil {
		return nil, err
	}
	for again := true; again; again = p.restoreUnguarded() {
		p.change, err = p.rewind.First(p.live)
		if err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *restorePass) describe() (d Difference) {
	// An object may be in several of the change's lists, and is named for the first here.
	named := map[string]bool{}
	name := func(list *[]string, all []*objects.Object) {
		for _, o := range all {
			if !named[o.Key] {
				*list = append(*list, o.String())
			}
			named[o.Key] = true
		}
	}
	name(&d.Restarted, filter(p.change.DeletePods, p.rewind.Replaces))
	name(&d.Restored, slices.Concat(p.change.Put, p.change.PutPods))
	name(&d.Discarded, slices.Concat(p.change.Delete, p.change.DeletePods, p.madeUpNodes()))
	for _, v := range p.restored {
		d.RestoredVolumes = append(d.RestoredVolumes, v.String())
	}
	for _, v := range p.discarded {
		d.DiscardedVolumes = append(d.DiscardedVolumes, v.String())
	}
	slices.Sort(d.Discarded)
	slices.Sort(d.Restored)
	return d
}

func (p *restorePass) execute(ctx context.Context) error {
	plan := &steps.Plan{NoDiagnosis: true}
	if p.Snapshot != nil && len(p.Snapshot.Images) > 0 {
		plan.Add(steps.Step{Title: load.Title, Do: p.loadImages})
	}
	if len(p.restored) > 0 {
		plan.Add(steps.Step{Title: "Restoring volumes", Do: p.stageVolumes})
	}
	plan.Then(steps.Step{Title: restoringObjects, Do: p.writeFirst})
	written := plan.All()
	perNode(plan, steps.Step{Title: stoppingRemoved}, p.observed.Nodes, p.killRemoved)
	for _, n := range p.observed.Nodes {
		plan.Add(steps.Step{
			Title: restoringLabels, Node: n.Name(), After: written,
			Do: func(ctx context.Context) error { return p.restoreNode(ctx, n) },
		})
	}
	plan.Then(steps.Step{Title: checkingRemains, Do: p.writeCorrections})
	if p.isClone() {
		plan.Then(steps.Step{Title: "Issuing ServiceAccount tokens", Do: p.reissueTokens})
	}
	perNode(plan, steps.Step{Title: checkingRemains}, p.observed.Nodes, p.cleanNode)
	if err := p.awaitUsable(ctx, plan); err != nil {
		return err
	}
	plan.Then(steps.Step{Title: checkingRemains, Do: p.sweep})
	return p.run(ctx, plan)
}

func (p *restorePass) loadImages(ctx context.Context) error {
	infra, err := p.infrastructure(ctx)
	if err == nil {
		_, err = p.loader(infra).Run(ctx, load.FromSnapshot(p.Snapshot.Images, p.Snapshot), nil)
	}
	return err
}

// awaitUsable first runs what is in the plan, since the target decides what the cluster can do, such as answer DNS.
func (p *restorePass) awaitUsable(ctx context.Context, plan *steps.Plan) error {
	rendered, err := p.renderMembers()
	if err != nil {
		return err
	}
	if err := p.run(ctx, plan); err != nil {
		return err
	}
	return p.podNetwork(rendered).awaitUsable(ctx, plan, p.observed.Nodes)
}

// writeFirst swaps the volumes just before it removes their pods, so that no new pod finds the old data.
func (p *restorePass) writeFirst(ctx context.Context) (err error) {
	if len(p.restored) > 0 || p.isClone() {
		// Staging may have taken long.
		p.live, err = p.readObjects(ctx)
		if err != nil {
			return err
		}
		p.findDiscarded()
		p.mountsRestored = podsMounting(p.live, setOf(p.restored, restoredVolume.String))
		p.change, err = p.rewind.First(p.live)
		if err != nil {
			return err
		}
	}
	p.stale = p.rewind.DeletionsInFlight(p.live)
	if err := parallel.UntilError(ctx, p.observed.Nodes, p.swapVolumes); err != nil {
		return err
	}
	p.change.Delete = append(p.change.Delete, p.madeUpNodes()...)
	p.change.Put = append(p.deletedNodes(), p.change.Put...)
	return p.write(ctx, p.change, true)
}

func (p *restorePass) write(ctx context.Context, change rewind.Change, first bool) error {
	store := p.objectStore()
	// Each call may be repeated, as after an election in etcd.
	return kube.Retry(ctx, func() (err error) {
		if err := store.Delete(ctx, change.Delete); err != nil {
			return err
		}
		if _, err := store.Put(ctx, change.Put); err != nil {
			return err
		}
		if first {
			p.rewind.Since, err = store.DeleteEvents(ctx)
			if err != nil {
				return err
			}
		}
		if err := store.Delete(ctx, change.DeletePods); err != nil {
			return err
		}
		_, err = store.Put(ctx, change.PutPods)
		return err
	})
}

func (p *restorePass) writeCorrections(ctx context.Context) error {
	live, err := p.readObjects(ctx)
	if err != nil {
		return err
	}
	return p.writeLater(ctx, p.rewind.Correct(live))
}

func (p *restorePass) writeLater(ctx context.Context, change rewind.Change) error {
	for _, o := range slices.Concat(change.Delete, change.Put, change.DeletePods) {
		p.Log.Debug("correcting " + o.String())
	}
	if err := p.discardLateVolumes(ctx, change.Delete); err != nil {
		return err
	}
	if err := p.write(ctx, change, false); err != nil || len(change.DeletePods) == 0 {
		return err
	}
	if err := parallel.UntilError(ctx, p.observed.Nodes, p.killRemoved); err != nil {
		return err
	}
	// The kubelet may have made their directories again for those pods.
	return p.discardLateVolumes(ctx, change.Delete)
}

// inFlightPause lets a controller finish the deletion that it had begun, before the next pass undoes it.
const inFlightPause = 2 * time.Second

func (p *restorePass) sweep(ctx context.Context) error {
	if p.stale {
		select {
		case <-time.After(inFlightPause):
		case <-ctx.Done():
		}
	}
	return kube.Retry(ctx, func() error {
		live, err := p.readObjects(ctx)
		if err != nil {
			return err
		}
		orphans := p.rewind.Sweep(live)
		if orphans.Empty() {
			return nil
		}
		made := fmt.Errorf("controllers keep making %s", slices.Concat(orphans.Delete, orphans.DeletePods)[0])
		return cmp.Or(p.writeLater(ctx, orphans), made)
	})
}

// rulesScript prints those of its arguments that kube-proxy still has as ClusterIPs, in any of its modes.
var rulesScript = node.ShellScript{Name: "service-rules", Source: `
{ iptables-save -t nat; ip6tables-save -t nat; nft list table ip kube-proxy; nft list table ip6 kube-proxy
  ip address show dev kube-ipvs0; } 2>/dev/null | grep -owF "$(printf '%s\n' "$@")" | sort -u`}

// cleanNode waits until the removed Services lead nowhere, since their pods' addresses will be used again.
func (p *restorePass) cleanNode(ctx context.Context, n *observe.Node) error {
	// A kubelet that was behind may have begun a removed pod since.
	if err := p.killRemoved(ctx, n); err != nil {
		return err
	}
	// For a pod that was starting, the kubelet has made the directory of a discarded volume again.
	if _, err := localpath.Swap(ctx, n, nil, slices.Concat(p.discardedOn(n), p.halfProvisioned(n))); err != nil {
		return err
	}
	if err := localpath.Sweep(ctx, n); err != nil {
		return err
	}
	removed := p.removedClusterIPs()
	if len(removed) == 0 || p.records.Config.Networking.KubeProxyMode == config.NoProxy {
		return nil
	}
	return kube.Retry(ctx, func() error {
		left, err := rulesScript.Run(ctx, n, removed...)
		if err == nil && left != "" {
			err = fmt.Errorf("kube-proxy still has rules for the removed Services at %s", strings.Fields(left))
		}
		return err
	})
}

// mostClusterIPs is enough to show that kube-proxy has caught up, since it sees the deletions in order.
const mostClusterIPs = 100

func (p *restorePass) removedClusterIPs() (removed []string) {
	addressesIn := func(all []*objects.Object) (addresses []string) {
		for _, o := range filter(all, func(o *objects.Object) bool { return o.Resource() == objects.Services }) {
			if service := objects.As[*corev1.Service](o); service != nil {
				addresses = append(addresses, service.Spec.ClusterIPs...)
			}
		}
		return addresses
	}
	staying := sets.New(addressesIn(p.target.Of(objects.Services))...).Insert(corev1.ClusterIPNone)
	removed = filter(addressesIn(p.change.Delete), func(address string) bool { return !staying.Has(address) })
	return removed[max(0, len(removed)-mostClusterIPs):]
}

// reissueTokens empties the token Secrets that another cluster has signed, and waits until this one has filled them.
func (p *restorePass) reissueTokens(ctx context.Context) error {
	secrets := p.via().API.Secrets
	tokens := metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeServiceAccountToken)}
	list, err := secrets("").List(ctx, tokens)
	if err != nil {
		return fmt.Errorf("reading the snapshot's Secrets: %w; if they are encrypted, give this cluster their key", err)
	}
	foreign := p.foreignSecrets()
	for _, secret := range list.Items {
		key := "secrets/" + secret.Namespace + "/" + secret.Name
		if !foreign[key] {
			continue
		}
		data := []byte(`{"data": {"token": null, "ca.crt": null}}`)
		client := secrets(secret.Namespace)
		if _, err := client.Patch(ctx, secret.Name, types.MergePatchType, data, metav1.PatchOptions{}); err != nil {
			return err
		}
		if err := kube.Retry(ctx, func() error { return checkToken(ctx, client, secret.Name) }); err != nil {
			return err
		}
		p.reissued = append(p.reissued, key)
	}
	return nil
}

// foreignSecrets has the keys of those that this pass has written, or an earlier one that was cut off.
func (p *restorePass) foreignSecrets() map[string]bool {
	foreign := setOf(p.change.Put, func(o *objects.Object) string { return o.Key })
	for _, saved := range p.saved.Of("secrets") {
		if live := p.live[saved.Key]; live != nil && bytes.Equal(live.Value, saved.Value) {
			foreign[saved.Key] = true
		}
	}
	return foreign
}

// checkToken passes for a Secret that has gone, as one does whose ServiceAccount is missing.
func checkToken(ctx context.Context, secrets corev1client.SecretInterface, name string) error {
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	if err == nil && len(secret.Data[corev1.ServiceAccountTokenKey]) == 0 {
		return fmt.Errorf("the controller manager has put no token in the Secret %s/%s", secret.Namespace, name)
	}
	return kube.IgnoreMissing(err)
}
