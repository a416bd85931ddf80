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

// preflight refuses a change that would lose data, before any of it is made.
func (v *volumes) preflight(ctx context.Context) error {
	leaving := v.observed.Named(v.change.Leaving())
	for _, n := range leaving {
		// It may be only our way to it that is broken.
		if n.Problem != nil && !v.options.Forget {
			return fmt.Errorf("%w\nRun the command again when the host is back, "+
				"or leave it as it is with 'kindlike delete node %s --forget'", n.Problem, n.Name())
		}
	}
	if v.observed.APIProblem != nil {
		if len(leaving) > 0 {
			v.warn("the volumes of the nodes that would be removed can be checked only while the cluster runs")
		}
		return nil
	}
	if err := v.preview(ctx, leaving); err != nil {
		return err
	}
	// The others are half made, or were agreed to in an earlier command.
	members := filter(leaving, func(n *observe.Node) bool {
		return n.Joined() || slices.Contains(v.options.Remove, n.Name())
	})
	if v.options.Confirm == nil || len(members) == 0 {
		return nil
	}
	defer v.StopClock()()
	return v.Effect(func() error { return v.options.Confirm(observe.Names(members), v.Preview.Volumes) })
}

func (v *volumes) preview(ctx context.Context, leaving []*observe.Node) (err error) {
	defer v.Timeline.Begin("Checking volumes")()
	ctx, cancel := v.WithDeadline(ctx)
	defer cancel()
	api := v.via().API
	v.inventory, err = localpath.List(ctx, api, nil)
	if err != nil {
		return err
	}
	v.existed = len(v.inventory.Volumes) > 0
	if v.existed {
		if err := v.previewMoves(ctx, api); err != nil {
			return err
		}
	}
	return v.warnOfBarePods(ctx, api, leaving)
}

func (v *volumes) previewMoves(ctx context.Context, api *kube.Client) error {
	fates := map[string]localpath.Fate{}
	for _, name := range v.change.Leaving() {
		fates[name] = localpath.Leaves
	}
	l, err := v.layOut(ctx, api, fates)
	if err != nil {
		return err
	}
	defer l.close()
	placement, err := v.inventory.Evacuation(ctx, l.nodes)
	if err == nil {
		err = v.addLossesOfClearing(ctx, api, &placement)
	}
	if err != nil {
		return err
	}
	if len(placement.Losses) > 0 && !v.options.DiscardVolumes {
		return fmt.Errorf("%w\nSave their data or fix the cause, or add --discard-volumes to go ahead without them",
			atRisk(placement.Losses))
	}
	following, err := v.strandedMoves(ctx, l)
	if err != nil {
		return err
	}
	v.stranded = len(following) > 0
	for _, move := range slices.Concat(placement.Moves, following) {
		v.Preview.Volumes = append(v.Preview.Volumes, VolumeChange{move.Volume.String(), move.From.Name, move.To.Name})
		if move.Unschedulable {
			v.warn(fmt.Sprintf("no node with room can run the pod of the volume %s, so that stays Pending; the data is kept, "+
				"and 'kindlike apply' or 'kindlike create node' moves it once there is such a node", move.Volume))
		}
	}
	for _, loss := range placement.Losses {
		v.Preview.Volumes = append(v.Preview.Volumes, VolumeChange{Volume: loss.Volume.String(), From: loss.Node.Name})
		v.discardable = append(v.discardable, loss.Volume.Name)
	}
	return nil
}

// addLossesOfClearing is for the nodes that must go before any joins. Their volumes need a place for the meantime.
func (v *volumes) addLossesOfClearing(ctx context.Context, api *kube.Client, placement *localpath.Placement) error {
	if len(v.change.Clear) == 0 || len(v.change.Join) == 0 {
		return nil
	}
	l, err := v.layOutStage(ctx, api, v.change.Clear)
	if err != nil {
		return err
	}
	defer l.close()
	meantime, err := v.inventory.Evacuation(ctx, l.nodes)
	for _, loss := range meantime.Losses {
		placement.Moves = filter(placement.Moves, func(m localpath.Move) bool { return m.Volume != loss.Volume })
		if !slices.ContainsFunc(placement.Losses, func(known localpath.Loss) bool { return known.Volume == loss.Volume }) {
			placement.Losses = append(placement.Losses, loss)
		}
	}
	return err
}

func (v *volumes) warnOfBarePods(ctx context.Context, api *kube.Client, leaving []*observe.Node) error {
	for _, n := range leaving {
		pods, err := api.BarePods(ctx, n.Recorded.KubernetesName)
		if err != nil {
			return err
		}
		if len(pods) > 0 {
			v.warn(fmt.Sprintf("these pods go with %s, since no controller would make them again: %s",
				n.Name(), strings.Join(pods, ", ")))
		}
	}
	return nil
}
