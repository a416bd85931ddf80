package cluster

import (
	"context"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Plan is what [Manager.Create], [Manager.Apply], [Manager.Upgrade] or [Manager.DeleteNodes] would do.
type Plan struct {
	// Nodes are those that would be made.
	Nodes []PlannedNode
	// Steps are in the order in which they start. Their wording is not stable.
	Steps []PlannedStep
	// Volumes are those that would be moved or discarded.
	Volumes []PlannedVolume
	// Settings are those that would change in a cluster that exists.
	Settings []SettingChange
	// Upgrade has nodes if any would be upgraded.
	Upgrade Upgrade
	// Warnings name the parts of the config that can have no effect, and the pods that would be lost or left Pending.
	Warnings []string
}

// SettingChange is one setting that differs from the config's. Its wording is not stable.
type SettingChange struct {
	// Name is like "KubeletConfiguration.maxPods". From and To have no secrets, and are empty for an unset value.
	Name, From, To string
	// Restarts is the component that restarts on the Nodes, or is empty.
	Restarts string
	Nodes    []string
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

// PlanCreate checks a config and returns what Create would do with it. It connects to nothing, so it checks no host
// and does not inspect an image. It reads the Kubernetes version from a kindest/node tag, and it shows kindlike's
// own containerd config.
func (m *Manager) PlanCreate(given *config.Cluster, options CreateOptions) (*Plan, error) {
	ctx := context.Background()
	c, request, release, err := m.applyRequest(ctx, given, ApplyOptions{CreateOptions: options}, true)
	if err != nil {
		return nil, err
	}
	defer release()
	c.dryRun = true
	cluster, err := m.open(c)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	if err := cluster.PreviewCreate(ctx, request); err != nil {
		return nil, err
	}
	return planOf(cluster), nil
}

// PlanApply returns what Apply would do, and changes nothing. For a cluster that matches the config, the only steps
// are those for its registry, load balancer, images and manifests, which run each time.
// The plan for a stopped cluster may be incomplete. New hosts are checked.
func (m *Manager) PlanApply(ctx context.Context, desired *config.Cluster, options ApplyOptions) (*Plan, error) {
	return m.preview(ctx, desired, options, false)
}

// PreflightCreate is PlanCreate with connections: it checks the hosts, and refuses a cluster that exists.
func (m *Manager) PreflightCreate(ctx context.Context, desired *config.Cluster, options CreateOptions) (*Plan, error) {
	return m.preview(ctx, desired, ApplyOptions{CreateOptions: options}, true)
}

func (m *Manager) preview(ctx context.Context, given *config.Cluster, options ApplyOptions, isNew bool) (*Plan, error) {
	c, request, release, err := m.applyRequest(ctx, given, options, isNew)
	if err != nil {
		return nil, err
	}
	defer release()
	c.dryRun = true
	_, plan, err := m.converge(ctx, c, request)
	return plan, err
}

// PlanDeleteNodes returns what DeleteNodes would do, or its refusal, and changes nothing.
func (m *Manager) PlanDeleteNodes(
	ctx context.Context, name string, nodes []string, options DeleteNodesOptions,
) (*Plan, error) {
	c := deleteNodesCall(name, options)
	c.dryRun = true
	_, plan, err := m.deleteNodes(ctx, c, nodes, options)
	return plan, err
}

func planOf(cluster *lifecycle.Cluster) *Plan {
	plan := &Plan{Volumes: plannedVolumes(cluster.Preview.Volumes), Warnings: cluster.Preview.Warnings}
	for _, n := range cluster.Preview.Nodes {
		plan.Nodes = append(plan.Nodes, PlannedNode{
			Name: n.Config.Name, Role: n.Config.Role, KubernetesVersion: n.Image.Version.String(), Image: n.Image.Name,
			DistroConfig: n.ShownConfig, ContainerdConfig: containerdconfig.Redacted(n.Image.ContainerdConfig),
			Host: (*PlannedHost)(n.Image.Footprint),
		})
	}
	for _, s := range cluster.Preview.Settings {
		change := SettingChange{Name: s.Name, From: s.From, To: s.To, Nodes: s.Nodes}
		if s.Component != distro.NoRestart {
			change.Restarts = string(s.Component)
		}
		plan.Settings = append(plan.Settings, change)
	}
	for _, stage := range cluster.Listed {
		plan.Steps = append(plan.Steps, groupByTitle(stage)...)
	}
	return plan
}

func groupByTitle(stage []*steps.Step) (groups []PlannedStep) {
	for _, step := range stage {
		i := slices.IndexFunc(groups, func(group PlannedStep) bool { return group.Title == step.Title })
		if i < 0 {
			i = len(groups)
			groups = append(groups, PlannedStep{Title: step.Title})
		}
		for _, name := range append([]string{step.Node}, step.Nodes...) {
			if name != "" && !slices.Contains(groups[i].Nodes, name) {
				groups[i].Nodes = append(groups[i].Nodes, name)
			}
		}
	}
	return groups
}
