package container

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/agent"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/node/software"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

const (
	// versionPath is part of kind's image contract.
	versionPath = "/kind/version"
	// upgradedPath has the manifest of the bundle that an upgrade has installed, in place of the image's label.
	upgradedPath = protocol.ConfigDir + "/bundle.json"
	// noProxyPath has the exceptions that have changed since the container was made.
	noProxyPath = protocol.ConfigDir + "/no-proxy.env"
)

// updater implements [provider.Updater]. A container keeps its image, and its own layer takes the new binaries.
type updater struct {
	*machine
	provider *clusterProvider
}

func (u updater) Installed(ctx context.Context) (installed provider.ResolvedImage, err error) {
	installed = provider.ResolvedImage{
		Name: u.image, KindImage: !nodeimage.IsOurs(u.labels), Source: nodeimage.SourceOf(u.image),
	}
	installed.Arch, err = u.provider.client.Arch(ctx)
	if err != nil {
		return installed, err
	}
	version, err := u.ReadFile(ctx, versionPath)
	if err != nil {
		return installed, err
	}
	installed.Version, err = kubeversion.Parse(string(version))
	if err != nil {
		return installed, fmt.Errorf("%s on %s: %w", versionPath, u.name, err)
	}
	manifest, err := u.ReadFile(ctx, upgradedPath)
	switch {
	case errors.Is(err, fs.ErrNotExist) && installed.KindImage:
		return installed, nil
	case errors.Is(err, fs.ErrNotExist):
		manifest = nodeimage.ManifestIn(u.labels)
	case err != nil:
		return installed, err
	}
	decoded, err := format.Decode[bundle.Manifest]("the bundle of "+u.name, manifest, bundle.FormatVersion)
	installed.Images = decoded.Images
	return installed, err
}

func (u updater) FetchUpgrade(
	ctx context.Context, from provider.ResolvedImage, to nodeimage.Request, requirements node.HostRequirements,
) (provider.Upgrade, error) {
	to.Arch = from.Arch
	sourced, err := u.provider.bundles.Get(ctx, to, u.provider.Report)
	if err != nil {
		return provider.Upgrade{}, err
	}
	upgrade, err := upgradeTo(sourced, from, config.Role(u.role), requirements)
	return provider.NewUpgrade(u.machine, from, upgrade, sourced.Source), err
}

// upgradeTo leaves one of kind's images its own containerd and CNI plugins, which its units and configs are made for.
func upgradeTo(
	to *nodeimage.Sourced, from provider.ResolvedImage, role config.Role, requirements node.HostRequirements,
) (software.Upgrade, error) {
	binaries := map[string]string{}
	for file, dir := range bundle.Binaries {
		if name := path.Base(file); !from.KindImage || strings.HasPrefix(name, "kube") {
			binaries[file] = path.Join(dir, name)
		}
	}
	manifest, err := json.Marshal(to.Manifest)
	return software.Upgrade{
		Bundle: to.Bundle, Version: to.Version, Role: role, Binaries: binaries,
		Installed: from.Images, ListImages: requirements.ListImages,
		Files: []tarstream.File{
			{Path: upgradedPath, Mode: 0o644, Data: manifest},
			{Path: versionPath, Mode: 0o644, Data: []byte(to.KubernetesVersion)},
		},
	}, err
}

// behindUpgrade returns the new nodes of an upgraded cluster that get its old image.
// Another image would not do for a cluster on kind's images, whose pod network all nodes must share.
func behindUpgrade(request provider.Request, r provider.Resolved) (nodes []config.Node) {
	for _, i := range request.New {
		image := r.Nodes[request.Config.Nodes[i].Name]
		if request.Recorded.Source != "" && image.Name == clusterImage(request.Infrastructure) &&
			image.Version.String() != request.Recorded.KubernetesVersion {
			nodes = append(nodes, request.Config.Nodes[i])
		}
	}
	return nodes
}

// previewUpgrade says which Kubernetes followUpgrade would give them.
func previewUpgrade(request provider.Request, r provider.Resolved) error {
	for _, desired := range behindUpgrade(request, r) {
		upgraded, err := nodeimage.Preview("", request.Recorded)
		if err != nil {
			return err
		}
		image := r.Nodes[desired.Name]
		image.Version, image.Images = upgraded.Version, upgraded.Images
		r.Nodes[desired.Name] = image
	}
	return nil
}

// followUpgrade gets the cluster's Kubernetes for them.
func (c *clusterProvider) followUpgrade(ctx context.Context, request provider.Request, r provider.Resolved) error {
	c.upgrades = map[string]software.Upgrade{}
	to := request.Recorded
	to.Source = cmp.Or(c.Software.Source, to.Source)
	for _, desired := range behindUpgrade(request, r) {
		image := r.Nodes[desired.Name]
		to.Arch = image.Arch
		sourced, err := c.bundles.Get(ctx, to, c.Report)
		if err != nil {
			return err
		}
		c.upgrades[desired.Name], err = upgradeTo(sourced, image, desired.Role, request.Requirements)
		if err != nil {
			return err
		}
		image.Version, image.Images = sourced.Version, sourced.Images
		r.Nodes[desired.Name] = image
	}
	return nil
}

func (s *starting) awaitBootAndUpgrade(ctx context.Context, upgrade software.Upgrade) error {
	if err := s.awaitBoot(ctx); err != nil {
		return err
	}
	if err := upgrade.Stage(ctx, s); err != nil {
		return err
	}
	return upgrade.Install(ctx, s)
}

func (u updater) Runtime(ctx context.Context) (provider.Runtime, error) {
	runtime := provider.Runtime{RegistryDir: nodefiles.RegistryDir}
	details, err := u.inspect(ctx)
	if err != nil {
		return runtime, err
	}
	runtime.Environment = func(desired *config.Cluster) []tarstream.File {
		return registryExceptions(nodefiles.ParseEnviron(details.Config.Env), desired)
	}
	builder, err := u.provider.newBuilder()
	if err != nil {
		return runtime, err
	}
	// The image's name may have moved on.
	base, err := builder.ReadFile(ctx, details.Image, containerdconfig.Path)
	if err != nil {
		return runtime, err
	}
	text, err := u.ReadFile(ctx, containerdconfig.Path)
	if err != nil {
		return runtime, err
	}
	running, err := containerdconfig.Read(text)
	if err == nil {
		runtime.BaseConfig, err = containerdconfig.ForContainer(base, running)
	}
	return runtime, err
}

// registryExceptions keeps the pulls from a local registry or a cache that was added later away from the node's proxy.
func registryExceptions(own nodefiles.Variables, desired *config.Cluster) []tarstream.File {
	listed := strings.Split(own["NO_PROXY"].Reveal(), ",")
	added := slices.DeleteFunc(sharedNames(desired), func(name string) bool { return slices.Contains(listed, name) })
	if own["NO_PROXY"].Empty() || len(added) == 0 {
		return nil
	}
	except := secret.New(strings.Join(append(listed, added...), ","))
	variables := nodefiles.Variables{"NO_PROXY": except, "no_proxy": except}
	return withDropIns("80-kindlike-no-proxy", variables.File(noProxyPath))
}

func (u updater) PutAgent(ctx context.Context) error {
	arch, err := u.provider.client.Arch(ctx)
	if err != nil {
		return err
	}
	binary, err := agent.Binary(ctx, arch, u.provider.Report)
	if err != nil {
		return err
	}
	return node.ReplaceFile(ctx, u, tarstream.File{Path: node.AgentPath, Mode: 0o755, Data: binary})
}

// Claim has nothing to do, since all of a container goes with it.
func (updater) Claim(context.Context, ...string) error { return nil }
