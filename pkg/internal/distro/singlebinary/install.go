package singlebinary

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// install gives a member all that it needs, and starts nothing of the distribution's.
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
	if err := node.WriteMissingFiles(ctx, member, in.linksAndScripts(member)...); err != nil {
		return err
	}
	if err := in.configs.Install(ctx, member); err != nil {
		return err
	}
	if !in.Bootstrapping && in.network.Installed {
		if err := podnetwork.TagImage(ctx, via.API, member); err != nil {
			return err
		}
	}
	if err := in.importImages(ctx, member); err != nil {
		return err
	}
	return in.network.SetUp(ctx, member)
}

func (in *installer) linksAndScripts(member distro.Member) []tarstream.File {
	files := []tarstream.File{{Path: path.Join(linkDir, in.Layout.Name), Link: in.Layout.BinaryPath()}}
	if member.ControlPlane() {
		files = append(files, tarstream.File{Path: distro.AdminKubeconfig, Link: in.Layout.AdminKubeconfig})
	}
	if in.NodeImages {
		return files
	}
	fill := strings.NewReplacer("@NAME@", in.Layout.Name, "@UNIT@", in.Layout.Services[member.Desired.Role])
	script := func(to, name string) tarstream.File {
		return tarstream.File{Path: to, Mode: 0o755, Data: []byte(fill.Replace(string(embedded.Read("distro/" + name))))}
	}
	paths := in.Requirements().Scripts
	return append(files, script(paths.KillAll, "killall.sh"), script(paths.Uninstall, "uninstall.sh"))
}

// versionOn runs the binary on a node, since it may not run on this machine.
// It returns the whole version, and the part that is Kubernetes'.
func (in *installer) versionOn(ctx context.Context, n node.Node, binary string) (whole, kubernetes string, err error) {
	output, err := node.Output(ctx, n, binary, in.Layout.VersionArgument)
	if found := versionPattern.FindStringSubmatch(output); found != nil && found[2] == in.Layout.Name {
		return found[0], found[1], nil
	}
	return "", "", fmt.Errorf("the binary is no %s that runs there; check --distro and --distro-binary: %w",
		in.Layout.Name, cmp.Or(err, fmt.Errorf("it gives its version as %q", strings.TrimSpace(output))))
}

// checkMinor returns the version of a binary on a member, if that suits the member's bundle.
func (in *installer) checkMinor(
	ctx context.Context, member distro.Member, binary string,
) (whole string, has kubeversion.Version, err error) {
	whole, kubernetes, err := in.versionOn(ctx, member, binary)
	if err != nil {
		return "", has, err
	}
	has, err = kubeversion.Parse(kubernetes)
	if err != nil || has.Minor != member.Version.Minor {
		remedy := "pass --kubernetes-version " + kubernetes
		if !in.Bootstrapping {
			remedy = "give one of that version as --distro-binary"
		}
		return "", has, fmt.Errorf("%s is %s, and the node's own binaries and images are for Kubernetes %s; %s",
			in.Layout.Name, whole, member.Version, remedy)
	}
	return whole, has, nil
}

func (in *installer) checkVersion(ctx context.Context, member, via distro.Member) error {
	own, has, err := in.checkMinor(ctx, member, in.Layout.BinaryPath())
	if err != nil {
		return err
	}
	if in.Bootstrapping {
		return in.checkUsable(has)
	}
	theirs, _, err := in.versionOn(ctx, via, in.Layout.BinaryPath())
	if err == nil && theirs != own {
		return fmt.Errorf("%s is %s, and the cluster has %s; give that one as distroBinary", in.Layout.Name, own, theirs)
	}
	return err
}

const (
	// importScript unpacks nothing: containerd does that on first use, with whichever snapshotter it has.
	importScript = cri.ImportCommand + ` --no-unpack "$1"
rm "$1"`
	// moveImagesScript gives the embedded containerd all but kubeadm's control plane, and disables the node's own.
	moveImagesScript = `mkdir -p "$1"
if [ -e "$2" ]; then mv "$2" "$1/release.tar"; fi
ctr --namespace k8s.io images list --quiet |
  grep -vE '^sha256:|@|/(etcd|kube-apiserver|kube-controller-manager|kube-scheduler):' |
  xargs ctr --namespace k8s.io images export \
    $(ctr images export --help | grep -o -e '--local ' | head -n 1) "$1/kindlike.tar"
systemctl disable --now containerd.service`
)

func (in *installer) importImages(ctx context.Context, member distro.Member) (err error) {
	if in.Layout.OwnContainerd {
		_, err = node.Script(ctx, member, moveImagesScript, in.Layout.ImageDir, imagesPath)
	} else if member.Binaries.Images.From != "" {
		err = in.importArchive(ctx, member, imagesPath)
	}
	return err
}

func (in *installer) importArchive(ctx context.Context, member distro.Member, archive string) error {
	script := importScript
	if !in.NodeImages {
		script = cri.PinningNew(script)
	}
	_, err := node.Script(ctx, member, script, archive)
	return err
}

// pinImages keeps a host's kubelet from collecting what the embedded containerd has imported.
// From 1.31, both distributions see to that themselves.
func (in *installer) pinImages(ctx context.Context, member distro.Member) error {
	if in.NodeImages || !in.Layout.OwnContainerd || member.Version.Minor >= 31 {
		return nil
	}
	_, err := node.Script(ctx, member, cri.PinAllScript)
	return err
}
