package ssh

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/node/software"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

const (
	kubeletUnit    = "kubelet.service"
	unitDir        = "/etc/systemd/system"
	rootKubeconfig = "/root/.kube/config"
	sysctlPath     = "/etc/sysctl.d/90-kindlike.conf"
)

// install is the provisioning of one host.
type install struct {
	*member
	provider.Request
	upload           *upload
	containerdConfig []byte
	begun            bool
}

// units are in the order in which they are stopped.
func (in *install) units() []string {
	units := []string{cmp.Or(in.Requirements.Services[in.setup.desired.Role], kubeletUnit)}
	if in.Config.ControlPlaneEndpoint == "" {
		units = append(units, "kindlike-balancer.service")
	}
	if !in.setup.runtime.shared {
		units = append(units, "containerd.service")
	}
	return units
}

// needs reports whether the host is to get one of the bundle's binaries.
func (in *install) needs(file string) bool {
	switch name := path.Base(file); name {
	case "containerd", "containerd-shim-runc-v2":
		return !in.setup.runtime.shared
	case "runc", "ctr", "crictl":
		return !in.setup.facts.hasForeign(name)
	}
	return true
}

func (in *install) uploads() (all []node.Upload) {
	add := func(file, to string, binary bool) {
		all = append(all, node.Upload{From: in.upload.Path(file), To: to, Sum: in.upload.Checksum(file), Executable: binary})
	}
	for _, file := range slices.Sorted(maps.Keys(bundle.Binaries)) {
		if in.needs(file) {
			add(file, path.Join(softwareDir, file), true)
		}
	}
	for _, library := range in.upload.Libraries {
		add(library, path.Join(bundle.LibraryDir, library), false)
	}
	for _, role := range software.RolesOf(in.setup.desired.Role) {
		add(role.File(), path.Join(softwareDir, role.File()), false)
	}
	return append(all, in.upload.agentImage)
}

// files are written only where the host has none.
func (in *install) files(backends string) ([]tarstream.File, error) {
	text := func(path, content string) tarstream.File {
		return tarstream.File{Path: path, Mode: 0o644, Data: []byte(content)}
	}
	sysctls := "net.ipv4.ip_forward = 1\n"
	if in.Config.Networking.IPFamily != config.IPv4 {
		sysctls += "net.ipv6.conf.all.forwarding = 1\n"
	}
	files, err := nodefiles.Registries(in.Config, in.setup.runtime.RegistryDir)
	files = slices.Concat(files, nodefiles.Env(*in.setup.desired),
		[]tarstream.File{text(sysctlPath, sysctls), text("/etc/crictl.yaml", string(embedded.Read("node/etc/crictl.yaml")))})
	for i, unit := range in.units() {
		content := in.Requirements.KubeletUnit
		if i > 0 {
			content = embedded.Read("host/" + unit)
		}
		if content == nil {
			continue // The distribution writes its own service.
		}
		files = append(files, text(path.Join(unitDir, unit), string(content)),
			tarstream.File{Path: path.Join(unitDir, "multi-user.target.wants", unit), Link: path.Join(unitDir, unit)})
	}
	if in.Config.ControlPlaneEndpoint == "" {
		files = append(files, text(protocol.BackendsFile, backends+"\n"))
	}
	if !in.setup.runtime.shared {
		files = append(files, tarstream.File{Path: containerdconfig.Path, Mode: 0o600, Data: in.containerdConfig})
	}
	if in.setup.desired.Role == config.ControlPlane {
		files = append(files, tarstream.File{Path: rootKubeconfig, Link: in.Requirements.AdminKubeconfig})
	}
	for _, file := range slices.Sorted(maps.Keys(bundle.Binaries)) {
		name, own := path.Base(file), path.Join(softwareDir, file)
		if strings.HasPrefix(file, "cni/") {
			files = append(files, tarstream.File{Path: path.Join(in.setup.runtime.CNIBinDir, name), Link: own})
		} else if in.needs(file) && !in.setup.facts.hasForeign(name) {
			files = append(files, tarstream.File{Path: path.Join("/usr/local/bin", name), Link: own})
		}
	}
	return files, err
}

// footprint lists all that we, Kubernetes and containerd will put on the host, but for the uploads.
func (in *install) footprint() (protocol.HostClaim, error) {
	c := protocol.HostClaim{
		Units: in.units(), SharedRuntime: in.setup.runtime.shared, Mounting: in.Requirements.Mounts,
		Distro: string(in.Config.Distro), Links: map[string]string{},
		ForwardsIPv6: in.Config.Networking.IPFamily != config.IPv4 || in.Requirements.ForwardsIPv6,
		Paths: append([]string{
			cniConfigPath, "/root/.kube/cache", "/run/cni-ipam", "/usr/libexec/kubernetes", "/var/lib/cni",
			// Pods' host paths are made if they are missing. Only these names' parents matter.
			"/etc/ssl/certs/.kindlike", "/lib/modules/.kindlike",
		}, in.Requirements.Paths...),
		Contents: append([]string{"/var/log/pods", "/var/log/containers", "/var/local-path-provisioner"},
			in.Requirements.Contents...),
	}
	if !c.SharedRuntime {
		c.Paths = append(c.Paths, "/opt/containerd", "/run/nri", "/run/containerd")
		c.Contents = append(c.Contents, in.setup.runtime.Root)
	}
	files, err := in.files("")
	for _, file := range files {
		if !strings.HasPrefix(file.Path, protocol.ConfigDir+"/") {
			c.Paths = append(c.Paths, file.Path)
			c.Links[file.Path] = file.Link
		}
	}
	return c, err
}

// claimAndUpload has the agent write the install manifest before anything but the claim and the agent is on the host.
func (in *install) claimAndUpload(ctx context.Context, meter *progress.Meter) error {
	footprint, err := in.footprint()
	if err != nil {
		return err
	}
	for _, u := range in.uploads() {
		footprint.Paths = append(footprint.Paths, u.To, u.To+node.PartSuffix)
	}
	data, err := json.Marshal(footprint)
	if err != nil {
		return err
	}
	if in.setup.wipe {
		if err := node.Exec(ctx, in, in.Requirements.Wipe...); err != nil {
			return err
		}
	}
	in.begun = true
	err = in.writeClaim(ctx, claim{
		Cluster: in.cluster.Cluster, Node: in.name, Role: in.setup.desired.Role, Addresses: in.setup.addresses,
		Service: in.units()[0], Scripts: in.Requirements.Scripts,
	})
	if err != nil {
		return err
	}
	if err := in.PutAgent(ctx); err != nil {
		return err
	}
	if err := node.Feed(ctx, in, bytes.NewReader(data), node.AgentPath, "claim-host"); err != nil {
		return err
	}
	return node.UploadAll(ctx, in, in.uploads(), meter)
}

// start installs the uploaded software, and starts all but the kubelet.
func (in *install) start(ctx context.Context, backends string) error {
	files, err := in.files(backends)
	if err != nil {
		return err
	}
	files = append(files, nodeimage.Manifests(in.upload.Bundle, protocol.ConfigDir)...)
	if err := node.WriteMissingFiles(ctx, in, files...); err != nil {
		return err
	}
	const script = `sed 's/ = / /' "$1" |
while read -r name value; do echo "$value" >"/proc/sys/$(echo "$name" | tr . /)"; done
shift; systemctl daemon-reload; systemctl start containerd.service "$@"`
	if _, err := node.Script(ctx, in, script, append([]string{sysctlPath}, in.units()[1:]...)...); err != nil {
		return err
	}
	used, images := in.setup.runtime, in.upload.Images
	if !used.shared {
		used.Settings, err = containerdconfig.Read(in.containerdConfig)
		if err != nil {
			return err
		}
	}
	return software.Import{
		Dir: imagesDir, Images: images, ListImages: in.Requirements.ListImages,
		Snapshotter: used.Snapshotter, SandboxImage: used.SandboxImage, Pin: true,
	}.Run(ctx, in)
}
