package singlebinary

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// install puts all on a member that it needs, and starts nothing of the distribution's.
func (in *installer) install(ctx context.Context, member, via distro.Member) error {
	uploads := []node.Upload{member.Binaries.Binary}
	if member.Binaries.Images.From != "" {
		uploads = append(uploads, member.Binaries.Images)
	}
	if err := node.UploadAll(ctx, member, uploads, &progress.Meter{}); err != nil {
		return err
	}
	if err := in.checkVersion(ctx, member, via); err != nil {
		return err
	}
	if err := node.WriteMissingFiles(ctx, member, in.helpers(member)...); err != nil {
		return err
	}
	if err := in.rendering.Install(ctx, member); err != nil {
		return err
	}
	if !in.Bootstrapping && in.defaultNetwork() {
		if err := podnetwork.ImportImage(ctx, via.API, member); err != nil {
			return err
		}
	}
	if err := in.supplyImages(ctx, member); err != nil || !in.defaultNetwork() {
		return err
	}
	return in.network.SetUp(ctx, member)
}

func (in *installer) helpers(member distro.Member) []tarstream.File {
	files := []tarstream.File{{Path: path.Join(linkDir, in.Layout.Name), Link: in.Layout.BinaryPath()}}
	if member.Desired.Role == config.ControlPlane {
		files = append(files, tarstream.File{Path: distro.AdminKubeconfig, Link: in.Layout.AdminKubeconfig})
	}
	if in.NodeImages {
		return files
	}
	scripts, fill := in.Requirements().Scripts, strings.NewReplacer("@NAME@", in.Layout.Name, "@UNIT@", in.Layout.Services[member.Desired.Role])
	return append(files,
		tarstream.File{Path: scripts.KillAll, Mode: 0o755, Data: []byte(fill.Replace(string(embedded.Read("distro/killall.sh"))))},
		tarstream.File{Path: scripts.Uninstall, Mode: 0o755, Data: []byte(fill.Replace(string(embedded.Read("distro/uninstall.sh"))))})
}

// checkVersion asks the program on the node, since it may not run on this machine.
func (in *installer) checkVersion(ctx context.Context, member, via distro.Member) error {
	ask := func(n node.Node) ([]string, error) {
		output, err := node.Output(ctx, n, in.Layout.BinaryPath(), in.Layout.VersionArgument)
		if found := versionPattern.FindStringSubmatch(output); found != nil && found[2] == in.Layout.Name {
			return found, nil
		} else if err == nil {
			err = fmt.Errorf("it gives its version as %q", strings.TrimSpace(output))
		}
		return nil, fmt.Errorf("the program is no %s that runs there; check --distro and --distro-binary: %w", in.Layout.Name, err)
	}
	own, err := ask(member)
	if err != nil {
		return err
	}
	has, err := kubeversion.Parse(own[1])
	if err != nil || has.Minor != member.Version.Minor {
		return fmt.Errorf("%s is %s, and the node's own programs and images are for Kubernetes %s; pass --kubernetes-version %s", in.Layout.Name, own[0], member.Version, own[1])
	}
	if in.Bootstrapping {
		return in.checkUsable(has)
	}
	theirs, err := ask(via)
	if err == nil && theirs[0] != own[0] {
		err = fmt.Errorf("%s is %s, and the cluster has %s; give that one as distroBinary", in.Layout.Name, own[0], theirs[0])
	}
	return err
}

const (
	// importScript unpacks nothing: containerd does that on first use, with whichever snapshotter it has.
	importScript = cri.ImportCommand + ` --no-unpack "$1"
rm "$1"`
	// handOverScript gives the embedded containerd the node's images, but for kubeadm's control plane, and retires the node's own.
	handOverScript = `mkdir -p "$1"
if [ -e "$2" ]; then mv "$2" "$1/release.tar"; fi
ctr --namespace k8s.io images list --quiet | grep -vE '^sha256:|@|/(etcd|kube-apiserver|kube-controller-manager|kube-scheduler):' |
  xargs ctr --namespace k8s.io images export $(ctr images export --help | grep -o -e '--local ' | head -n 1) "$1/kindlike.tar"
systemctl disable --now containerd.service`
)

func (in *installer) supplyImages(ctx context.Context, member distro.Member) (err error) {
	if in.Layout.OwnContainerd {
		_, err = node.Script(ctx, member, handOverScript, in.Layout.ImageDir, imagesPath)
	} else if member.Binaries.Images.From != "" {
		script := importScript
		if !in.NodeImages {
			script = cri.PinningNew(script)
		}
		_, err = node.Script(ctx, member, script, imagesPath)
	}
	return err
}

// pinHandedOver keeps a host's kubelet from collecting what the embedded containerd has imported.
// From 1.31, both distributions see to that themselves.
func (in *installer) pinHandedOver(ctx context.Context, member distro.Member) error {
	if in.NodeImages || !in.Layout.OwnContainerd || member.Version.Minor >= 31 {
		return nil
	}
	_, err := node.Script(ctx, member, cri.PinAllScript)
	return err
}
