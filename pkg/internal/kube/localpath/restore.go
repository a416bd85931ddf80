package localpath

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// This file saves volumes' data, and puts it back.

const defaultRoot = "/var/local-path-provisioner/"

// Place is where a volume's data is.
type Place struct {
	// Node is the name of a Node object.
	Node, Dir string
}

// PlaceOf is false for a volume that the provisioner did not make. It is false too for a directory that
// cannot be told to be that volume's alone, since a reset replaces the directory whole.
func PlaceOf(volume *corev1.PersistentVolume) (Place, bool) {
	name, dir := placeOf(volume), directoryOf(volume)
	named := strings.HasPrefix(volume.Name, "pvc-") && strings.HasPrefix(path.Base(dir), volume.Name)
	if name == nil || !path.IsAbs(dir) || (!named && !strings.HasPrefix(dir, defaultRoot)) {
		return Place{}, false
	}
	return Place{Node: *name, Dir: dir}, true
}

// PlaceBeingMade returns where the provisioner puts the volume of a claim that has a node, and is not bound yet.
func PlaceBeingMade(claim *corev1.PersistentVolumeClaim) (Place, bool) {
	name := claim.Annotations[selectedNodeAnnotation]
	dir := fmt.Sprintf("%spvc-%s_%s_%s", defaultRoot, claim.UID, claim.Namespace, claim.Name)
	return Place{Node: name, Dir: dir}, name != "" && claim.Spec.VolumeName == "" && path.Dir(dir)+"/" == defaultRoot
}

// IsLocal reports whether a volume is a directory on a node, whoever made it.
func IsLocal(volume *corev1.PersistentVolume) bool { return directoryOf(volume) != "" }

// ClaimsOf returns the claims that a pod mounts, as [Volume.String] names them.
func ClaimsOf(pod *corev1.Pod) (claims []string) {
	for _, v := range pod.Spec.Volumes {
		switch {
		case v.PersistentVolumeClaim != nil:
			claims = append(claims, pod.Namespace+"/"+v.PersistentVolumeClaim.ClaimName)
		case v.Ephemeral != nil:
			claims = append(claims, pod.Namespace+"/"+pod.Name+"-"+v.Name)
		}
	}
	return claims
}

// saveCommand gives the same bytes for the same files, so that a digest tells whether a volume has changed.
// The later formats of sparse files have tar's process ID in their names.
const saveCommand = `tar --create --sparse --sparse-version=0.0 --format=posix --sort=name --blocking-factor=128 ` +
	`--pax-option=exthdr.name=%d/PaxHeaders/%f,exthdr.mtime=0,delete=atime,delete=ctime ` +
	`--warning=no-file-ignored ` + tarOptions + ` --directory="$1" .`

const (
	// discardedList has the directories to remove, so that a run that is killed leaves none for good.
	discardedList = "/etc/kindlike/discarded-volumes"
	// restoredList has those that this cluster has restored, and so knows to be its own.
	restoredList = "/etc/kindlike/restored-volumes"
)

var (
	saveScript   = node.ShellScript{Name: "volume-save", Source: "exec " + saveCommand}
	digestScript = node.ShellScript{Name: "volume-digest", Source: `
for old in "$1".kindlike-[0-9]*; do [ ! -e "$old" ] || exit 0; done
[ ! -d "$1" ] || ` + saveCommand + ` | sha256sum`}

	claimScript = node.ShellScript{Name: "volume-claim", Source: `grep -qsxF -e "$1" ` + restoredList + ` && exit
if [ -e "$1" ]; then echo taken; else printf '%s\n' "$1" >>` + restoredList + `; fi`}

	// tar only warns of an attribute that it cannot set, and stops reading before the archive's padding.
	stageScript = node.ShellScript{Name: "volume-stage", Source: `new=$1.kindlike-new
printf '%s\0' "$new" >>` + discardedList + `
rm -rf --one-file-system -- "$new"
mkdir -p -- "$new"
output=$(tar --extract --preserve-permissions --warning=no-timestamp --blocking-factor=128 --read-full-records ` +
		tarOptions + ` --directory="$new" 2>&1) || output="${output:-tar failed}"
if [ -n "$output" ]; then echo "$output" >&2; exit 1; fi
cat >/dev/null`}

	// It takes the number of staged directories, those, and the ones that only go. It prints the time.
	swapScript = node.ShellScript{Name: "volume-swap", Source: `staged=$1; shift
now=$(date +%s%N)
for dir; do
  if [ -e "$dir" ]; then
    printf '%s\0' "$dir.kindlike-$now" >>` + discardedList + `
    mv -T -- "$dir" "$dir.kindlike-$now"
  fi
  if [ "$staged" -gt 0 ]; then mv -T -- "$dir.kindlike-new" "$dir"; fi
  staged=$((staged - 1))
done
echo "$now"`}

	sweepScript = node.ShellScript{Name: "volume-sweep", Source: `list=` + discardedList + `
if [ -e $list ]; then xargs -0 -r rm -rf --one-file-system -- <$list; rm $list; fi`}
)

// Save writes a volume's directory as a tar archive.
func Save(ctx context.Context, n node.Node, dir string, archive io.Writer) error {
	return saveScript.Pipe(ctx, n, nil, archive, dir)
}

// Digest returns the SHA-256 of what [Save] would write, in hexadecimal, or "" if the directory is missing.
// It is "" too between [Swap] and [Sweep], since the volume's pods may still be using the old directory.
func Digest(ctx context.Context, n node.Node, dir string) (string, error) {
	output, err := digestScript.Run(ctx, n, dir)
	sum, _, _ := strings.Cut(output, " ")
	return sum, err
}

// Claim refuses a directory that exists, unless this cluster has restored it. Another's may be on a shared mount.
func Claim(ctx context.Context, n node.Node, dir string) error {
	output, err := claimScript.Run(ctx, n, dir)
	if err == nil && output != "" {
		return fmt.Errorf("%s exists, and may be another cluster's; give this cluster mounts of its own, or remove that", dir)
	}
	return err
}

// Stage unpacks an archive beside a volume's directory, which pods go on using.
func Stage(ctx context.Context, n node.Node, dir string, archive io.Reader) error {
	return stageScript.Pipe(ctx, n, archive, io.Discard, dir)
}

// swapsPerCommand keeps a command within the 128 KiB that a host's shell takes. A directory's name has 255 bytes.
const swapsPerCommand = 200

// Swap puts staged directories in place, and sets the old and the discarded ones aside. Containers that run keep
// the old ones, and those that start get the new. It returns when it began, by the node's clock.
func Swap(ctx context.Context, n node.Node, staged, discarded []string) (began time.Time, err error) {
	stagedLeft := len(staged)
	for dirs := range slices.Chunk(slices.Concat(staged, discarded), swapsPerCommand) {
		output, err := swapScript.Run(ctx, n, slices.Concat([]string{strconv.Itoa(stagedLeft)}, dirs)...)
		if err != nil {
			return began, err
		}
		stagedLeft -= len(dirs)
		nanoseconds, _ := strconv.ParseInt(strings.TrimSpace(output), 10, 64) // The earliest time is the careful guess.
		began = cmp.Or(began, time.Unix(0, nanoseconds))
	}
	return began, nil
}

// Sweep removes what has been set aside, also by earlier runs.
func Sweep(ctx context.Context, n node.Node) error {
	_, err := sweepScript.Run(ctx, n)
	return err
}
