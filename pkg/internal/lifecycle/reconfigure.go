package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node/backup"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// SettingChange is a setting that differs from the config's, on some nodes.
type SettingChange struct {
	distro.Change
	Nodes []string
}

// reconfigure gives a cluster that is up other settings, one node at a time: all of its nodes, or none.
type reconfigure struct {
	*Cluster
	// desired is the user's config, and next the record with its settings.
	desired *config.Cluster
	next    record.Record
	// nodes are the members that stay.
	nodes    []*observe.Node
	rendered rendering
	// changes has what differs on each node, and files those that the distribution does not write.
	changes map[*observe.Node][]distro.Change
	files   map[*observe.Node]runtimeFiles
	plan    steps.Plan
}

// prepare makes every refusal, and changes nothing.
func (r *reconfigure) prepare(ctx context.Context) error {
	r.next = planner.WithSettingsOf(r.records.Record, r.desired)
	r.changes, r.files = map[*observe.Node][]distro.Change{}, map[*observe.Node]runtimeFiles{}
	running := filter(r.nodes, func(n *observe.Node) bool { return n.Running && !n.WouldStart })
	installed, err := readInstalled(ctx, running)
	if err != nil {
		return err
	}
	before, err := r.renderInPlace(r.records.Record, installed)
	if err != nil {
		return err
	}
	r.rendered, err = r.renderInPlace(r.next, installed)
	if err != nil {
		return err
	}
	if err := r.compareRuntimes(ctx, running); err != nil {
		return err
	}
	for _, n := range r.nodes {
		old, oldErr := before.installer.Maintain(n.Name()).Settings()
		desired, err := r.rendered.installer.Maintain(n.Name()).Settings()
		if err := cmp.Or(oldErr, err); err != nil {
			return err
		}
		r.changes[n] = slices.Concat(distro.Changes(old, desired), r.files[n].changes)
	}
	r.Preview.Settings = r.describe()
	return inOrder(ctx, r.checkChangeable, r.checkHealthy)
}

func (r *reconfigure) describe() (all []SettingChange) {
	for _, n := range r.nodes {
		for _, change := range r.changes[n] {
			i := slices.IndexFunc(all, func(known SettingChange) bool { return known.Change == change })
			if i < 0 {
				i, all = len(all), append(all, SettingChange{Change: change})
			}
			all[i].Nodes = append(all[i].Nodes, n.Name())
			// Only control planes render its settings, and it runs everywhere.
			if change.Component == distro.KubeProxy {
				all[i].Nodes = observe.Names(r.nodes)
			}
		}
	}
	for _, change := range r.addonChanges() {
		all = append(all, SettingChange{Change: change})
	}
	return all
}

// addonChanges are those of the settings that are carried out beside the nodes.
func (r *reconfigure) addonChanges() []distro.Change {
	settingsOf := func(c *config.Cluster) distro.Settings {
		settings := distro.Settings{}
		document := patch.Object{
			"loadBalancer": c.LoadBalancer, "registryPort": c.RegistryPort,
			"imageCache": c.ImageCache, "imageCacheSize": c.ImageCacheSize,
		}
		settings.Add("", document, func(string) distro.Component { return distro.NoRestart })
		return settings
	}
	return distro.Changes(settingsOf(r.records.Config), settingsOf(r.next.Config))
}

func (r *reconfigure) checkChangeable(context.Context) (problems error) {
	for _, change := range r.Preview.Settings {
		if change.Component == distro.Fixed {
			problems = errors.Join(problems, planner.FixedSetting(change.Name, fmt.Sprintf(" (it is %q)", change.From)))
		}
	}
	return problems
}

func (r *reconfigure) changing() []*observe.Node {
	return filter(r.nodes, func(n *observe.Node) bool { return len(r.changes[n]) > 0 })
}

// checkHealthy also keeps a node that is stopped from missing a change that only its files would show.
func (r *reconfigure) checkHealthy(context.Context) error {
	if len(r.changing()) == 0 || slices.ContainsFunc(r.nodes, func(n *observe.Node) bool { return n.WouldStart }) {
		return nil
	}
	return r.checkMembersWork(r.nodes)
}

func (r *reconfigure) execute(ctx context.Context) error {
	if len(r.Preview.Settings) == 0 && reflect.DeepEqual(r.next, r.records.Record) {
		return nil
	}
	if err := r.run(ctx, r.addons().PlanNewRegistry(r.records.Config, r.next.Config)); err != nil {
		return err
	}
	r.plan.Add(steps.Step{Title: recording, Undo: r.rollBackSettings})
	if err := inOrder(ctx, r.configureNodes, r.restartRereaders, r.commit); err != nil {
		return r.rollBack(ctx, err)
	}
	return r.Effect(func() error { return r.discardBackups(ctx, r.changing()) })
}

func (r *reconfigure) addons() *addons.Installer {
	return &addons.Installer{Session: r.Session, Provider: r.provider}
}

func (r *reconfigure) configureNodes(ctx context.Context) error {
	for _, n := range r.changing() {
		r.RestartClock()
		t, restarts := turn{r.Cluster, n, r.rendered.Rendered}, distro.Restarts(r.changes[n])
		interrupts := slices.ContainsFunc(restarts, func(c distro.Component) bool {
			return c == distro.APIServer || c == r.serviceComponent()
		})
		r.plan.Then(t.step("Saving the current settings", func(ctx context.Context) error { return r.save(ctx, n) }))
		if interrupts {
			t.planLeaving(&r.plan)
		}
		title := "Updating the settings of " + n.Name()
		r.plan.Then(t.step(title, func(ctx context.Context) error { return r.configure(ctx, n) }))
		if len(restarts) > 0 {
			t.planReturn(&r.plan)
		}
		if err := r.run(ctx, &r.plan); err != nil {
			return err
		}
	}
	return nil
}

// restartRereaders gives a second turn to the control planes, which may have read the old settings from the API.
func (r *reconfigure) restartRereaders(ctx context.Context) error {
	for _, n := range filter(r.changing(), (*observe.Node).ControlPlane) {
		maintainer := r.rendered.installer.Maintain(n.Name())
		if rereader, ok := maintainer.(distro.Rereader); !ok || !rereader.Rereads(r.changes[n]) {
			continue
		}
		r.RestartClock()
		t := turn{r.Cluster, n, r.rendered.Rendered}
		t.planLeaving(&r.plan)
		r.plan.Then(t.step("Updating the kubelet of "+n.Name(), func(ctx context.Context) error {
			return maintainer.Restart(ctx, distro.Restarts(r.changes[n]))
		}))
		t.planReturn(&r.plan)
		if err := r.run(ctx, &r.plan); err != nil {
			return err
		}
	}
	return nil
}

// save marks the node only once it has its backup, so that no later command puts back an older one.
func (r *reconfigure) save(ctx context.Context, n *observe.Node) error {
	own := r.files[n].paths()
	if len(own) > 0 {
		if err := n.Updater.Claim(ctx, own...); err != nil {
			return err
		}
	}
	paths := slices.Concat(own, r.rendered.installer.Maintain(n.Name()).Paths(r.changes[n]))
	if err := backup.On(n).Save(ctx, paths); err != nil {
		return err
	}
	entry := *r.records.Find(n.Name())
	entry.Reconfiguring = &record.Reconfiguring{}
	for _, component := range distro.Restarts(r.changes[n]) {
		entry.Reconfiguring.Restarts = append(entry.Reconfiguring.Restarts, string(component))
	}
	return r.records.commit(ctx, r.records.With(entry))
}

func (r *reconfigure) configure(ctx context.Context, n *observe.Node) error {
	if err := r.files[n].write(ctx, n); err != nil {
		return err
	}
	if slices.Contains(distro.Restarts(r.changes[n]), distro.Containerd) {
		if err := restartContainerd(ctx, n); err != nil {
			return err
		}
	}
	return r.rendered.installer.Maintain(n.Name()).Configure(ctx, r.changes[n])
}

// commit updates what the API holds of the settings, and records them. The nodes' marks go with that.
func (r *reconfigure) commit(ctx context.Context) error {
	r.RestartClock()
	via := r.via()
	if len(r.changing()) > 0 {
		const title = "Updating the cluster's settings"
		r.plan.Then(steps.Step{Title: title, Node: via.Name(), Do: func(ctx context.Context) error {
			return r.rendered.installer.Maintain(via.Name()).Publish(ctx, distro.Restarts(r.changes[via]))
		}})
	}
	r.addons().PlanRemovals(&r.plan, r.records.Config, r.next.Config, via.API)
	r.plan.Then(steps.Step{Title: recording, Do: func(ctx context.Context) error {
		marked := r.records.Record
		r.next.Updated = true
		err := r.records.commit(ctx, r.next)
		if err != nil {
			// The rollback needs the marks, and a later generation than that of a commit which some nodes have taken.
			marked.Generation = r.records.Generation
			r.records.Record = marked
			return err
		}
		return r.useDriver(r.next.Config)
	}})
	return r.run(ctx, &r.plan)
}
