package operation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/state"
	"github.com/kindlike/kindlike/pkg/internal/volumes"
)

// VolumeChange is what would become of one volume.
type VolumeChange struct {
	// Volume is its claim, as namespace/name, or with none, its own name.
	Volume string
	// To is "" for a volume that is discarded.
	From, To string
}

// ErrVolumesAtRisk is wrapped by the error for a removal that would lose data.
var ErrVolumesAtRisk = errors.New("these volumes would be lost")

func (o *Operation) checkLosses(losses []volumes.Loss) error {
	if len(losses) == 0 || o.DiscardVolumes {
		return nil
	}
	var lines strings.Builder
	for _, loss := range losses {
		fmt.Fprintf(&lines, "\n  %s on %s: %v", loss.Volume, loss.Node.Name, loss.Reason)
	}
	return fmt.Errorf("%w:%s\nSave their data or mend the cause, or add --discard-volumes to go ahead without them", ErrVolumesAtRisk, &lines)
}

// preflight refuses a change that would lose data, before any of it is made. It reports whether some volume has to follow its pod.
func (o *Operation) preflight(ctx context.Context, c *changing, confirm func([]string, []VolumeChange) error) (stranded bool, err error) {
	leaving := o.seen.Named(slices.Concat(c.Clear, c.Remove))
	for _, n := range leaving {
		// It may be only our way to it that is broken.
		if n.Problem != nil && !o.Forget {
			return false, fmt.Errorf("%w\nRun the command again when the host is back, or leave it as it is with 'kindlike delete node %s --forget'", n.Problem, n.Name())
		}
	}
	if o.seen.APIProblem != nil {
		if len(leaving) > 0 {
			o.warn([]string{"the volumes of the nodes that would be removed can be checked only while the cluster runs"})
		}
		return false, nil
	}
	changes, stranded, err := o.foreseeVolumes(ctx, c, leaving)
	if err != nil {
		return false, err
	}
	members := slices.DeleteFunc(leaving, func(n *state.Node) bool { return !n.Whole() })
	if o.DryRun != nil {
		o.DryRun.Volumes = changes
	} else if confirm != nil && len(members) > 0 {
		defer o.StopClock()()
		err = confirm(state.Names(members), changes)
	}
	return stranded, err
}

func (o *Operation) foreseeVolumes(ctx context.Context, c *changing, leaving []*state.Node) (changes []VolumeChange, stranded bool, err error) {
	defer o.Timeline.Begin("Looking at the volumes")()
	ctx, cancel := o.timed(ctx)
	defer cancel()
	api := o.via().API
	if c.inventory, err = volumes.List(ctx, api, nil); err != nil {
		return nil, false, err
	}
	if len(c.inventory.Volumes) == 0 {
		return nil, false, o.warnOfBarePods(ctx, api, leaving)
	}
	fates := map[string]volumes.Fate{}
	for _, n := range leaving {
		fates[n.Name()] = volumes.Leaves
	}
	l, err := o.layOut(ctx, api, c, fates)
	if err != nil {
		return nil, false, err
	}
	defer l.close()
	placement, err := c.inventory.Evacuation(ctx, l.nodes)
	if err == nil {
		err = o.checkLosses(placement.Losses)
	}
	if err != nil {
		return nil, false, err
	}
	following, err := o.strandedMoves(ctx, c, l)
	if err != nil {
		return nil, false, err
	}
	for _, move := range slices.Concat(placement.Moves, following) {
		changes = append(changes, VolumeChange{Volume: move.Volume.String(), From: move.From.Name, To: move.To.Name})
		if move.Unschedulable {
			o.warn([]string{fmt.Sprintf("no node with room can run the pod of the volume %s, so that stays Pending; "+
				"the data is kept, and 'kindlike apply' or 'kindlike create node' moves it once there is such a node", move.Volume)})
		}
	}
	for _, loss := range placement.Losses {
		changes = append(changes, VolumeChange{Volume: loss.Volume.String(), From: loss.Node.Name})
	}
	return changes, len(following) > 0, o.warnOfBarePods(ctx, api, leaving)
}

func (o *Operation) warnOfBarePods(ctx context.Context, api *kube.Client, leaving []*state.Node) error {
	for _, n := range leaving {
		pods, err := api.BarePods(ctx, n.Recorded.KubernetesName)
		if err != nil {
			return err
		}
		if len(pods) > 0 {
			o.warn([]string{fmt.Sprintf("these pods go with %s, since no controller would make them again: %s", n.Name(), strings.Join(pods, ", "))})
		}
	}
	return nil
}
