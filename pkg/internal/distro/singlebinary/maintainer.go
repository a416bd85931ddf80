package singlebinary

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/kubelet"
	"github.com/kindlike/kindlike/pkg/internal/node/software"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// maintainer implements [distro.Maintainer]. Whatever changes, it is the one service that restarts.
type maintainer struct {
	*installer
	member distro.Member
}

func (in *installer) Maintain(name string) distro.Maintainer { return maintainer{in, in.Named(name)} }

func (m maintainer) service() kubelet.Service {
	return kubelet.On(m.member, m.Layout.HostRequirements, m.member.Desired.Role)
}

func (m maintainer) stagedBinary() string {
	return path.Join(software.StagingDir(m.member.Version), m.Layout.Name)
}

// Stage imports the images on every node, since the first new control plane changes those of the add-ons.
func (m maintainer) Stage(ctx context.Context) error {
	binary, images := m.member.Binaries.Binary, m.member.Binaries.Images
	binary.To = m.stagedBinary()
	if err := node.UploadAll(ctx, m.member, []node.Upload{binary}, &progress.Meter{}); err != nil {
		return err
	}
	_, version, err := m.checkMinor(ctx, m.member, binary.To)
	if err != nil {
		return err
	}
	if m.member.Binaries.EmbedsComponents && version.Compare(m.member.Version) < 0 {
		return fmt.Errorf("%s has Kubernetes %s; give one with %s as --distro-binary",
			m.Layout.Name, version, m.member.Version)
	}
	if err := m.checkUsable(version); err != nil || images.From == "" {
		return err
	}
	images.To = binary.To + "-images"
	if err := node.UploadAll(ctx, m.member, []node.Upload{images}, &progress.Meter{}); err != nil {
		return err
	}
	return m.importArchive(ctx, m.member, images.To)
}

// Upgrade replaces the files under the running service, and restarts it. Pods go on running.
func (m maintainer) Upgrade(ctx context.Context, _ bool, install func(context.Context) error) error {
	if err := node.Exec(ctx, m.member, "mv", "-f", m.stagedBinary(), m.Layout.BinaryPath()); err != nil {
		return err
	}
	if err := install(ctx); err != nil {
		return err
	}
	if err := m.configs.Install(ctx, m.member); err != nil {
		return err
	}
	if err := m.configs.Rewrite(ctx, m.member); err != nil {
		return err
	}
	return m.restart(ctx)
}

// FinishUpgrade has nothing to do: the control plane that leads updates the add-ons.
func (maintainer) FinishUpgrade(context.Context) error { return nil }

func (m maintainer) Settings() (distro.Settings, error) { return m.configs.Settings(m.member) }

func (m maintainer) Paths([]distro.Change) []string { return m.Layout.ConfigPaths }

func (m maintainer) Configure(ctx context.Context, changes []distro.Change) error {
	if err := m.configs.Rewrite(ctx, m.member); err != nil {
		return err
	}
	return m.Restart(ctx, distro.Restarts(changes))
}

func (m maintainer) Restart(ctx context.Context, components []distro.Component) error {
	if !slices.Contains(components, distro.Component(m.Layout.Name)) {
		return nil
	}
	return m.restart(ctx)
}

func (m maintainer) Rereads(changes []distro.Change) bool {
	isReread := func(c distro.Change) bool { return distro.Under(c.Name, m.Layout.ReadFromAPI...) }
	return slices.ContainsFunc(changes, isReread)
}

// Publish has nothing to do, as FinishUpgrade.
func (maintainer) Publish(context.Context, []distro.Component) error { return nil }

func (m maintainer) restart(ctx context.Context) error {
	if err := m.service().Restart(ctx); err != nil {
		return err
	}
	check := m.watchService(m.member, m.member.Desired.Role, false)
	if m.Layout.WatchComponents != nil {
		service, components := check, m.Layout.WatchComponents(m.member, m.service().Unit)
		check = func(ctx context.Context) []*crashloop.Crash { return append(components(ctx), service(ctx)...) }
	}
	return check.Guard(ctx, m.awaitComponents)
}

// awaitComponents goes by their ports, since the service runs on while one of them refuses its flags.
func (m maintainer) awaitComponents(ctx context.Context) error {
	ports := map[distro.Component]string{distro.Kubelet: "10248"}
	if m.member.ControlPlane() {
		if err := m.member.API.AwaitReady(ctx); err != nil {
			return err
		}
		ports[distro.ControllerManager], ports[distro.Scheduler] = "10257", "10259"
	}
	return kube.Retry(ctx, func() error {
		for component, port := range ports {
			conn, err := m.member.Dial(ctx, "tcp", "localhost:"+port)
			if err != nil {
				return fmt.Errorf("%s has not started: %w", component, err)
			}
			_ = conn.Close()
		}
		return nil
	})
}

func (m maintainer) EtcdDir() string { return m.Layout.EtcdDir }

func (m maintainer) StopEtcd(ctx context.Context) error { return m.StopServices(ctx, m.member) }

func (m maintainer) StartAlone(ctx context.Context) error {
	// A control plane that has joined would ask the others for its place.
	if err := m.configs.Start(ctx, m.member, nil, m.writeUnit); err != nil {
		return err
	}
	return m.configs.ResetEtcd(ctx, m.member, m.restart)
}

func (m maintainer) writeUnit(ctx context.Context, args ...string) error {
	if err := m.installer.writeUnit(ctx, m.member, args); err != nil {
		return err
	}
	return node.Exec(ctx, m.member, "systemctl", "daemon-reload")
}

func (m maintainer) Rejoin(plan *steps.Plan, via distro.Member) {
	plan.Then(m.member.Step(distro.RejoiningEtcd, "", func(ctx context.Context, member distro.Member) error {
		if err := m.configs.Rewrite(ctx, member); err != nil {
			return err
		}
		return m.configs.Start(ctx, member, &via, func(ctx context.Context, args ...string) error {
			if err := m.writeUnit(ctx, args...); err != nil {
				return err
			}
			return m.restart(ctx)
		})
	}))
}
