package lifecycle

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons/manifests"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const (
	baselinePath    = "/etc/kindlike/baseline.json"
	baselineVolumes = "/etc/kindlike/baseline-volumes/"
	baselineFormat  = 1
)

// baseline is what a reset goes back to by default: the end of the cluster's create. Every control plane has it.
type baseline struct {
	FormatVersion int `json:"formatVersion"`
	// Generation rises with each change. A control plane that was stopped has missed some, so the highest counts.
	Generation int             `json:"generation"`
	Nodes      []snapshot.Node `json:"nodes"`
	// Pristine is etcd's contents before anything of the user's.
	Pristine []byte `json:"pristine"`
	// Cloned and Volumes are what a snapshot has made of that, in a cluster that was created from one.
	Cloned  []byte            `json:"cloned,omitempty"`
	Volumes []snapshot.Volume `json:"volumes,omitempty"`
	// Manifests come after that, as apply last had them.
	Manifests []manifests.Object `json:"manifests,omitempty"`
	// Applied is etcd's contents after the manifests. Without it, a reset applies them again.
	Applied []byte `json:"applied,omitempty"`
	// AppliedNodes goes with Applied, as Nodes does with the states before it.
	AppliedNodes []snapshot.Node `json:"appliedNodes,omitempty"`

	// holder is the control plane that it was read from, and behind are those that have an older one, or none.
	holder *observe.Node
	behind []*observe.Node
}

func (c *Cluster) baselineHolders() []*observe.Node {
	return filter(c.working(), (*observe.Node).ControlPlane)
}

// readBaseline returns nil for a cluster that has none.
func (c *Cluster) readBaseline(ctx context.Context) (*baseline, error) {
	return readBaselineOn(ctx, c.baselineHolders())
}

func readBaselineOn(ctx context.Context, holders []*observe.Node) (newest *baseline, problems error) {
	copies := make([]baseline, len(holders))
	problems = parallel.Each(holders, func(n *observe.Node) error {
		data, err := n.ReadFile(ctx, baselinePath)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		own, err := format.Decode[baseline](baselinePath+" on node "+n.Name(), data, baselineFormat)
		if err == nil {
			own.holder = n
			copies[slices.Index(holders, n)] = own
		}
		return err
	})
	for i, own := range copies {
		if own.holder != nil && (newest == nil || own.Generation > newest.Generation) {
			newest = &copies[i]
		}
	}
	if newest == nil || format.IsTooNew(problems) {
		return nil, problems
	}
	newest.behind = filter(holders, func(n *observe.Node) bool {
		return copies[slices.Index(holders, n)].Generation < newest.Generation
	})
	return newest, nil
}

func (c *Cluster) writeBaseline(ctx context.Context, b *baseline) error {
	b.FormatVersion = baselineFormat
	b.Generation++
	return b.store(ctx, c.baselineHolders())
}

// store writes the volumes first, so that every control plane that has a baseline has all of it.
func (b *baseline) store(ctx context.Context, to []*observe.Node) error {
	data, err := json.Marshal(b)
	if err != nil {
		return err
	}
	isBehind := func(n *observe.Node) bool { return slices.Contains(b.behind, n) }
	if err := copyBaselineVolumes(ctx, b, b, filter(to, isBehind)); err != nil {
		return err
	}
	return parallel.Each(to, func(n *observe.Node) error {
		return node.ReplaceFile(ctx, n, tarstream.File{Path: baselinePath, Mode: 0o600, Data: data})
	})
}

// captureApplied saves later resets from applying the manifests, unless a volume of theirs has come meanwhile.
func (c *Cluster) captureApplied(ctx context.Context, b *baseline) error {
	live, err := c.readObjects(ctx)
	if volumes, _ := c.localVolumes(live); err == nil && len(volumes) == len(b.Volumes) {
		b.Applied = live.Encode()
		b.AppliedNodes = c.snapshotNodes()
	}
	return err
}

var (
	readVolumeScript  = node.ShellScript{Name: "baseline-read", Source: `exec cat -- "$1"`}
	writeVolumeScript = node.ShellScript{Name: "baseline-write", Source: `umask 077
mkdir -p -- "$(dirname -- "$1")"
cat >"$1.new"
[ "$(stat -c %s -- "$1.new")" = "$2" ]
mv -- "$1.new" "$1"`}
)

// ReadBlob makes the baseline a [snapshot.Reader] of its volumes.
func (b *baseline) ReadBlob(ctx context.Context, blob snapshot.Blob, w io.Writer) error {
	verifier := blob.Digest.Verifier()
	err := readVolumeScript.Pipe(ctx, b.holder, nil, io.MultiWriter(w, verifier), baselineVolumes+blob.Digest.Encoded())
	if err == nil && !verifier.Verified() {
		err = fmt.Errorf("the baseline on %s is damaged; reset the cluster with --snapshot", b.holder.Name())
	}
	return err
}

// copyBaselineVolumes gives control planes the volumes of a cluster that was created from a snapshot.
func copyBaselineVolumes(ctx context.Context, b *baseline, from snapshot.Reader, to []*observe.Node) error {
	return parallel.UntilError(ctx, to, func(ctx context.Context, n *observe.Node) error {
		for _, volume := range b.Volumes {
			err := streamBlob(ctx, from, volume.Data, func(archive io.Reader) error {
				path := baselineVolumes + volume.Data.Digest.Encoded()
				return writeVolumeScript.Pipe(ctx, n, archive, io.Discard, path, fmt.Sprint(volume.Data.Size))
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// streamBlob fails if the blob is damaged, also when use has been content with it.
func streamBlob(ctx context.Context, from snapshot.Reader, blob snapshot.Blob, use func(io.Reader) error) error {
	counter, done := progress.Transfer(ctx, "copying a volume")
	defer done()
	reader, writer := io.Pipe()
	read := make(chan error, 1)
	go func() {
		read <- from.ReadBlob(ctx, blob, io.MultiWriter(writer, counter))
		_ = writer.Close()
	}()
	err := use(reader)
	select {
	case readErr := <-read:
		return cmp.Or(readErr, err)
	default:
		_ = reader.Close()
		return cmp.Or(err, <-read)
	}
}

// handOnBaseline gives the baseline to the control planes that lack it, since they may be the last ones left.
// It comes before a removal too, because a join may have been cut off just before it.
func (r *reconcile) handOnBaseline(ctx context.Context) error {
	if !slices.ContainsFunc(slices.Concat(r.joined, r.observed.Named(r.change.Remove)), (*observe.Node).ControlPlane) {
		return nil
	}
	plan := steps.Plan{NoDiagnosis: true}
	plan.Add(steps.Step{Title: savingBaseline, Do: func(ctx context.Context) error {
		b, err := r.readBaseline(ctx)
		if b == nil {
			return err
		}
		stays := func(n *observe.Node) bool { return !slices.Contains(r.change.Remove, n.Name()) }
		return b.store(ctx, filter(b.behind, stays))
	}})
	return r.run(ctx, &plan)
}

// updateBaseline has the baseline follow the manifests that an apply has set.
func (c *Cluster) updateBaseline(ctx context.Context, applied []manifests.Object) error {
	b, err := c.readBaseline(ctx)
	if b == nil {
		return err
	}
	encode := func(all []manifests.Object) (text []byte) {
		for _, object := range all {
			each, _ := object.MarshalJSON() // It came from JSON.
			text = append(text, each...)
		}
		return text
	}
	if bytes.Equal(encode(b.Manifests), encode(applied)) {
		return nil
	}
	b.Manifests = applied
	b.Applied, b.AppliedNodes = nil, nil
	return c.writeBaseline(ctx, b)
}
