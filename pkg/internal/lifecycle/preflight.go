package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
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

func atRisk(losses []localpath.Loss) error {
	var lines strings.Builder
	for _, loss := range losses {
		fmt.Fprintf(&lines, "\n  %s on %s: %v", loss.Volume, loss.Node.Name, loss.Reason)
	}
	return fmt.Errorf("%w:%s", ErrVolumesAtRisk, &lines)
}

// preflight refuses a change that would lose data, before any of it is made. It reports whether some volume has to follow its pod.
func (o *Operation) preflight(ctx context.Context, c *changing, request Request) (stranded bool, err error) {
	leaving := o.observed.Named(slices.Concat(c.Clear, c.Remove))
	for _, n := range leaving {
		// It may be only our way to it that is broken.
		if n.Problem != nil && !o.Forget {
			return false, fmt.Errorf("%w\nRun the command again when the host is back, or leave it as it is with 'kindlike delete node %s --forget'", n.Problem, n.Name())
		}
	}
	if o.observed.APIProblem != nil {
		if len(leaving) > 0 {
			o.warn([]string{"the volumes of the nodes that would be removed can be checked only while the cluster runs"})
		}
		return false, nil
	}
	changes, stranded, err := o.foreseeVolumes(ctx, c, leaving)
	if err != nil {
		return false, err
	}
	// The others are half made, or were agreed to in an earlier command.
	members := slices.DeleteFunc(leaving, func(n *observe.Node) bool { return !n.Joined() && !slices.Contains(request.Remove, n.Name()) })
	if o.DryRun != nil {
		o.DryRun.Volumes = changes
	} else if request.Confirm != nil && len(members) > 0 {
		defer o.StopClock()()
		err = request.Confirm(observe.Names(members), changes)
	}
	return stranded, err
}

func (o *Operation) foreseeVolumes(ctx context.Context, c *changing, leaving []*observe.Node) (changes []VolumeChange, stranded bool, err error) {
	defer o.Timeline.Begin("Looking at the volumes")()
	ctx, cancel := o.timed(ctx)
	defer cancel()
	api := o.via().API
	if c.inventory, err = localpath.List(ctx, api, nil); err != nil {
		return nil, false, err
	}
	if len(c.inventory.Volumes) == 0 {
		return nil, false, o.warnOfBarePods(ctx, api, leaving)
	}
	fates := map[string]localpath.Fate{}
	for _, n := range leaving {
		fates[n.Name()] = localpath.Leaves
	}
	l, err := o.layOut(ctx, api, c, fates)
	if err != nil {
		return nil, false, err
	}
	defer l.close()
	placement, err := c.inventory.Evacuation(ctx, l.nodes)
	if err == nil {
		err = o.foreseeClearing(ctx, api, c, &placement)
	}
	if err != nil {
		return nil, false, err
	}
	if len(placement.Losses) > 0 && !o.DiscardVolumes {
		return nil, false, fmt.Errorf("%w\nSave their data or mend the cause, or add --discard-volumes to go ahead without them", atRisk(placement.Losses))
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
		c.discardable = append(c.discardable, loss.Volume.Name)
	}
	return changes, len(following) > 0, o.warnOfBarePods(ctx, api, leaving)
}

// foreseeClearing adds the losses of the nodes that must go before any joins. Their volumes need a place for the meantime.
func (o *Operation) foreseeClearing(ctx context.Context, api *kube.Client, c *changing, placement *localpath.Placement) error {
	if len(c.Clear) == 0 || len(c.Join) == 0 {
		return nil
	}
	l, err := o.layOutStage(ctx, api, c, c.Clear)
	if err != nil {
		return err
	}
	defer l.close()
	meantime, err := c.inventory.Evacuation(ctx, l.nodes)
	for _, loss := range meantime.Losses {
		placement.Moves = slices.DeleteFunc(placement.Moves, func(m localpath.Move) bool { return m.Volume == loss.Volume })
		if !slices.ContainsFunc(placement.Losses, func(known localpath.Loss) bool { return known.Volume == loss.Volume }) {
			placement.Losses = append(placement.Losses, loss)
		}
	}
	return err
}

func (o *Operation) warnOfBarePods(ctx context.Context, api *kube.Client, leaving []*observe.Node) error {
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
