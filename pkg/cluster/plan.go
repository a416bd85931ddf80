package cluster

import (
	"context"
	"log/slog"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons/manifests"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
)

// Plan is what [Manager.Create], [Manager.Apply] or [Manager.DeleteNodes] would do.
type Plan struct {
	// Nodes are those that would be made.
	Nodes []PlannedNode
	// Steps are in the order in which they start. Their wording is not stable.
	Steps []PlannedStep
	// Volumes are those that would be moved or discarded.
	Volumes []PlannedVolume
	// Warnings name the parts of the config that can have no effect, and the pods that would be lost or left Pending.
	Warnings []string
}

// PlannedNode is one node of a [Plan].
type PlannedNode struct {
	Name              string
	Role              config.Role
	KubernetesVersion string
	// Image is empty for the one that is built on first use.
	Image string
	// The configs, of kubeadm, k0s or k3s and of containerd, have all patches applied, example addresses, and no secrets.
	DistroConfig, ContainerdConfig string
	// Host is set for a host that has been checked.
	Host *PlannedHost
}

// PlannedHost is what would be added to a host. The wording is not stable.
type PlannedHost struct {
	// Packages is the command that would install what it lacks.
	Packages                   string
	Files, Units, Ports, Rules []string
}

// PlannedVolume is what would become of one volume.
type PlannedVolume struct {
	// Name is its claim's, as namespace/name, or with no claim, its own.
	Name string
	// From and To are nodes. To is empty for a volume that would be discarded.
	From, To string
}

func plannedVolumes(changes []lifecycle.VolumeChange) (planned []PlannedVolume) {
	for _, change := range changes {
		planned = append(planned, PlannedVolume{Name: change.Volume, From: change.From, To: change.To})
	}
	return planned
}

func confirming(confirm func([]string, []PlannedVolume) error) func([]string, []lifecycle.VolumeChange) error {
	if confirm == nil {
		return nil
	}
	return func(nodes []string, changes []lifecycle.VolumeChange) error {
		return confirm(nodes, plannedVolumes(changes))
	}
}

// PlannedStep is one step of a [Plan].
type PlannedStep struct {
	Title string
	Nodes []string
}

// PlanCreate checks a config and returns what Create would do with it. It connects to nothing, so it checks no host, of
// a named image it knows only the version in its tag, and it shows kindlike's own containerd config.
func (m *Manager) PlanCreate(wanted *config.Cluster, options CreateOptions) (*Plan, error) {
	wanted, j, err := m.accept("", wanted, options)
	if err != nil {
		return nil, err
	}
	j.DryRun, j.Log = &lifecycle.Rehearsal{}, slog.New(slog.DiscardHandler)
	objects, err := manifests.Read(context.Background(), wanted, false)
	if err != nil {
		return nil, err
	}
	if err := j.Rehearse(wanted, m.furnisher(j, objects)); err != nil {
		return nil, err
	}
	return planOf(j.DryRun), nil
}

// PlanApply returns what Apply would do, and changes nothing. The plan has no steps for a cluster
// that is as the config says, but for its registry, load balancer, images and manifests, which are seen to each time.
// Of a stopped cluster, it cannot know everything. New hosts are checked.
func (m *Manager) PlanApply(ctx context.Context, wanted *config.Cluster, options ApplyOptions) (*Plan, error) {
	return m.preview(ctx, wanted, options, lifecycle.Request{})
}

// PreflightCreate is PlanCreate with connections: it checks the hosts, and as Create does, refuses a cluster that exists.
func (m *Manager) PreflightCreate(ctx context.Context, wanted *config.Cluster, options CreateOptions) (*Plan, error) {
	return m.preview(ctx, wanted, ApplyOptions{CreateOptions: options}, lifecycle.Request{MustBeNew: true})
}

func (m *Manager) preview(ctx context.Context, wanted *config.Cluster, options ApplyOptions, request lifecycle.Request) (*Plan, error) {
	wanted, j, err := m.accept("", wanted, options.CreateOptions)
	if err != nil {
		return nil, err
	}
	j.DryRun, j.Log = &lifecycle.Rehearsal{}, slog.New(slog.DiscardHandler)
	if _, err := m.converge(ctx, j, wanted, options, request); err != nil {
		return nil, err
	}
	return planOf(j.DryRun), nil
}

// PlanDeleteNodes returns what DeleteNodes would do, or its refusal, and changes nothing.
func (m *Manager) PlanDeleteNodes(ctx context.Context, name string, nodes []string, options DeleteNodesOptions) (*Plan, error) {
	var rehearsed lifecycle.Rehearsal
	if err := m.deleteNodes(ctx, name, nodes, options, &rehearsed); err != nil {
		return nil, err
	}
	return planOf(&rehearsed), nil
}

func planOf(rehearsed *lifecycle.Rehearsal) *Plan {
	plan := &Plan{Volumes: plannedVolumes(rehearsed.Volumes), Warnings: rehearsed.Warnings}
	for _, n := range rehearsed.Nodes {
		plan.Nodes = append(plan.Nodes, PlannedNode{
			Name: n.Config.Name, Role: n.Config.Role, KubernetesVersion: n.Version.String(), Image: n.Name,
			DistroConfig: n.ShownConfig, ContainerdConfig: containerdconfig.Shown(n.ContainerdConfig), Host: (*PlannedHost)(n.Footprint),
		})
	}
	for _, stage := range rehearsed.Stages {
		first := len(plan.Steps)
		for _, step := range stage {
			i := first + slices.IndexFunc(plan.Steps[first:], func(s PlannedStep) bool { return s.Title == step.Title })
			if i < first {
				i, plan.Steps = len(plan.Steps), append(plan.Steps, PlannedStep{Title: step.Title})
			}
			if step.Node != "" && !slices.Contains(plan.Steps[i].Nodes, step.Node) {
				plan.Steps[i].Nodes = append(plan.Steps[i].Nodes, step.Node)
			}
		}
	}
	return plan
}
