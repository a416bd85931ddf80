package ssh

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/node/software"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// This file implements provider.Updater.

// installedScript prints the version of the bundle, and the manifest of each archive that the host keeps of it.
var installedScript = node.ShellScript{Name: "bundle-installed", Source: `"$1/bin/kubeadm" version -o short
cd "$1/images"
for archive in *.tar; do
  printf '%s ' "${archive%.tar}"
  tar --extract --to-stdout --file="$archive" manifest.json | tr -d '\n'
  echo
done`}

// Installed goes by the files that were uploaded, which every version of kindlike has left on the host.
func (m *member) Installed(ctx context.Context) (provider.ResolvedImage, error) {
	output, err := installedScript.Run(ctx, m, softwareDir)
	if err != nil {
		return provider.ResolvedImage{}, fmt.Errorf("host %s lacks what kindlike put in %s; "+
			"delete its node, and add it again: %w", m, softwareDir, err)
	}
	installed, err := parseInstalled(output)
	if err != nil {
		return installed, fmt.Errorf("on host %s: %w", m, err)
	}
	running, err := m.runningContainerd(ctx)
	installed.Arch, installed.CgroupFS = m.arch, !running.SystemdCgroups
	return installed, err
}

func parseInstalled(output string) (installed provider.ResolvedImage, err error) {
	version, archives, _ := strings.Cut(output, "\n")
	installed.Images = bundle.Images{}
	for line := range strings.Lines(archives) {
		role, manifest, _ := strings.Cut(line, " ")
		var images []struct{ RepoTags []string }
		_ = json.Unmarshal([]byte(manifest), &images) // An image with no name is replaced at the next upgrade.
		if slices.Contains(bundle.Roles, bundle.Role(role)) && len(images) > 0 && len(images[0].RepoTags) > 0 {
			installed.Images[bundle.Role(role)] = images[0].RepoTags[0]
		}
	}
	installed.Version, err = kubeversion.Parse(version)
	return installed, err
}

// runningContainerd returns the containerd that the host's kubelet uses.
func (m *member) runningContainerd(ctx context.Context) (runtime, error) {
	data, err := m.ReadFile(ctx, protocol.InstallManifestFile)
	if err != nil {
		return runtime{}, err
	}
	manifest, err := format.Decode[protocol.InstallManifest](
		protocol.InstallManifestFile+" on host "+m.String(), data, manifestFormat)
	if err != nil {
		return runtime{}, err
	}
	command := []string{"cat", containerdconfig.Path}
	if manifest.SharedRuntime {
		command = []string{"containerd", "config", "dump"}
	}
	text, err := node.Output(ctx, m, command...)
	if err != nil {
		return runtime{}, err
	}
	settings, err := containerdconfig.Read([]byte(text))
	return runtime{shared: manifest.SharedRuntime, Settings: settings}, err
}

// FetchUpgrade replaces only the binaries that the host got from kindlike.
func (m *member) FetchUpgrade(
	ctx context.Context, from provider.ResolvedImage, to nodeimage.Request, requirements node.HostRequirements,
) (provider.Upgrade, error) {
	to.Arch = m.arch
	sourced, err := m.cluster.bundles.Get(ctx, to, m.cluster.Report)
	if err != nil {
		return provider.Upgrade{}, err
	}
	own, err := node.Script(ctx, m, `cd "$1"; ls -d bin/* cni/*`, softwareDir)
	if err != nil {
		return provider.Upgrade{}, err
	}
	binaries := map[string]string{}
	for _, file := range strings.Fields(own) {
		if bundle.Binaries[file] != "" {
			binaries[file] = path.Join(softwareDir, file)
		}
	}
	for _, library := range sourced.Libraries {
		binaries[library] = path.Join(bundle.LibraryDir, library)
	}
	upgrade := provider.NewUpgrade(m, from, software.Upgrade{
		Bundle: sourced.Bundle, Version: sourced.Version, Role: m.role, Binaries: binaries,
		Installed: from.Images, ListImages: requirements.ListImages, ArchiveDir: imagesDir,
	}, sourced.Source)
	stage := upgrade.Stage
	upgrade.Stage = func(ctx context.Context) error {
		if err := m.Claim(ctx, append(slices.Collect(maps.Values(binaries)), software.StagingRoot)...); err != nil {
			return err
		}
		return stage(ctx)
	}
	return upgrade, nil
}

// Runtime keeps what the install chose to suit the host.
func (m *member) Runtime(ctx context.Context) (provider.Runtime, error) {
	running, err := m.runningContainerd(ctx)
	if err != nil || running.shared {
		return provider.Runtime{RegistryDir: running.RegistryDir}, err
	}
	installed, err := m.Installed(ctx)
	if err != nil {
		return provider.Runtime{}, err
	}
	running.SandboxImage = cmp.Or(installed.Images[bundle.Pause], running.SandboxImage)
	base, err := containerdconfig.ForHost(running.Settings)
	return provider.Runtime{BaseConfig: base, RegistryDir: nodefiles.RegistryDir}, err
}

// Claim adds paths to the install manifest.
func (m *member) Claim(ctx context.Context, paths ...string) error {
	if err := m.PutAgent(ctx); err != nil {
		return err
	}
	return node.Exec(ctx, m, append([]string{node.AgentPath, "claim-paths"}, paths...)...)
}
