package software

import (
	"context"
	"maps"
	"path"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// StagingRoot has a directory for each version that a node has been given, and does not run yet.
// It is on the file system of the binaries that are replaced, so that each is replaced by one rename.
const StagingRoot = "/opt/kindlike/next"

// StagingDir is where a version's binaries and archives wait, each under its own name.
func StagingDir(version kubeversion.Version) string { return path.Join(StagingRoot, version.String()) }

// Upgrade is another bundle for one node.
type Upgrade struct {
	Bundle  *bundle.Bundle
	Version kubeversion.Version
	Role    config.Role
	// Binaries has the place on the node of each of the bundle's files that it is to get.
	Binaries map[string]string
	// Installed are the images that the node has.
	Installed  bundle.Images
	ListImages string
	// ArchiveDir is set for a host, which keeps its archives there, and whose images are pinned.
	ArchiveDir string
	// Files are written last, and say what the node has.
	Files []tarstream.File
}

func (u Upgrade) upload(file, to string) node.Upload {
	return node.Upload{From: u.Bundle.Path(file), To: to, Sum: u.Bundle.Checksum(file), Executable: path.Ext(to) != ".tar"}
}

func (u Upgrade) staged(file string) string { return path.Join(StagingDir(u.Version), path.Base(file)) }

// newRoles are those whose image the node lacks.
func (u Upgrade) newRoles() []bundle.Role {
	return slices.DeleteFunc(RolesOf(u.Role), func(role bundle.Role) bool {
		return u.Installed[role] == u.Bundle.Images[role]
	})
}

var dropArchivesScript = node.ShellScript{Name: "archives-drop", Source: `rm -f -- "$1"/*.tar`}

// Stage uploads the binaries that differ, and imports the new images. It changes nothing that runs.
func (u Upgrade) Stage(ctx context.Context, n node.Node) error {
	var uploads []node.Upload
	for _, file := range slices.Sorted(maps.Keys(u.Binaries)) {
		uploads = append(uploads, u.upload(file, u.Binaries[file]))
	}
	uploads, err := node.Lacking(ctx, n, uploads)
	if err != nil {
		return err
	}
	for i := range uploads {
		uploads[i].To = u.staged(uploads[i].To)
	}
	for _, role := range u.newRoles() {
		uploads = append(uploads, u.upload(role.File(), u.staged(role.File())))
	}
	if err := node.UploadAll(ctx, n, uploads, &progress.Meter{}); err != nil {
		return err
	}
	images := Import{Dir: StagingDir(u.Version), Images: u.Bundle.Images, ListImages: u.ListImages}
	images.Pin = u.ArchiveDir != ""
	if err := images.Run(ctx, n); err != nil || u.ArchiveDir != "" {
		return err
	}
	_, err = dropArchivesScript.Run(ctx, n, images.Dir)
	return err
}

var (
	// installScript takes the staging directory, and the places of its files. Pods outlive containerd's restart.
	installScript = node.ShellScript{Name: "software-install", Source: `dir=$1 restart=; shift
if [ -e "$dir/containerd" ]; then restart=containerd.service; fi
for place; do
  [ -e "$dir/${place##*/}" ] || continue
  mkdir -p -- "${place%/*}"
  mv -f -- "$dir/${place##*/}" "$place"
done
rm -rf -- "${dir%/*}"
[ -z "$restart" ] || systemctl try-restart "$restart"`}

	unpinScript = node.ShellScript{Name: "images-unpin", Source: `
for name; do ctr --namespace k8s.io images label "$name" ` + cri.PinLabel + `= >/dev/null 2>&1 || true; done`}
)

// Install puts what was staged in place. The kubelet that runs is still the old one.
func (u Upgrade) Install(ctx context.Context, n node.Node) error {
	places := slices.Sorted(maps.Values(u.Binaries))
	var replaced []string
	for _, role := range u.newRoles() {
		if u.ArchiveDir == "" {
			break
		}
		places = append(places, path.Join(u.ArchiveDir, path.Base(role.File())))
		// The images of add-ons may still be asked for by their old names.
		if slices.Contains(controlPlaneOnly, role) {
			replaced = append(replaced, u.Installed[role])
		}
	}
	if len(replaced) > 0 {
		if _, err := unpinScript.Run(ctx, n, replaced...); err != nil {
			return err
		}
	}
	if _, err := installScript.Run(ctx, n, append([]string{StagingDir(u.Version)}, places...)...); err != nil {
		return err
	}
	for _, file := range u.Files {
		if err := node.ReplaceFile(ctx, n, file); err != nil {
			return err
		}
	}
	return nil
}
