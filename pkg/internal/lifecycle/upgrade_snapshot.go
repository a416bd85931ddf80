package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/alessio/shellescape"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
)

// This file has the snapshot that is the way back from an upgrade.

// needsSnapshot is false while a node is half upgraded, since that is no state to go back to.
func (u *upgrade) needsSnapshot() bool {
	return u.Snapshots != nil && len(u.order) > 0 && !u.records.Upgrade.Unfinished()
}

func (u *upgrade) checkSnapshotPossible(ctx context.Context) error {
	if !u.needsSnapshot() {
		return nil
	}
	if err := u.checkRestorableOn(u.nodes); err != nil {
		return errNoSnapshot(err)
	}
	return context.Cause(ctx)
}

func errNoSnapshot(cause error) error {
	return fmt.Errorf("%w\nTo upgrade without a snapshot, pass --no-snapshot", cause)
}

func (u *upgrade) takeSnapshot(ctx context.Context) error {
	s := &capture{Cluster: u.Cluster}
	switch {
	case u.Snapshots == nil:
		return nil
	case !u.needsSnapshot():
		u.findSnapshot(ctx)
		return nil
	case u.DryRun:
		return s.save(ctx)
	}
	stem := strings.TrimRight(fmt.Sprintf("%.30s", u.Name), ".-")
	from, _ := kubeversion.Parse(u.records.KubernetesVersion) // It has been rendered before.
	name := fmt.Sprintf("%s-1.%d-%s", stem, from.Minor, time.Now().UTC().Format("20060102-150405"))
	draft, err := u.Snapshots.Begin(ctx, name)
	if err != nil {
		return errNoSnapshot(err)
	}
	defer draft.Close()
	s.draft = draft
	if err := inOrder(ctx, s.describe, s.save); err != nil {
		return errNoSnapshot(err)
	}
	s.taken.Name, s.taken.Source = name, u.ownSource()
	if err := draft.Commit(s.taken); err != nil {
		return errNoSnapshot(err)
	}
	u.offer(s.taken)
	return nil
}

// findSnapshot looks for that of the command which was cut off. The way back begins with deleting the cluster,
// so it must not be shown without the snapshot.
func (u *upgrade) findSnapshot(ctx context.Context) {
	opened, err := u.Snapshots.Open(ctx, u.records.Upgrade.Snapshot)
	if err != nil {
		u.warn("this machine has no snapshot from before the upgrade began, so there is no way back from here")
		return
	}
	defer opened.Close()
	u.offer(opened.Snapshot)
}

// offer works out the flags that make the cluster of a snapshot again, with the software that it had.
func (u *upgrade) offer(taken snapshot.Snapshot) {
	flags := []string{"--from-snapshot", taken.Name}
	if u.capabilities.ProvisionsMachines {
		flags = append(flags, "--provider", string(u.connector.Name()))
	} else {
		flags = append(flags, "--config", "FILE")
	}
	// These flags would overrule the images that the snapshot names.
	if slices.ContainsFunc(taken.Config.Nodes, func(n config.Node) bool { return n.Image == "" }) {
		flags = append(flags, "--kubernetes-version", taken.KubernetesVersion)
		if taken.Source == nodeimage.CustomSource {
			flags = append(flags, "--source", "OLD-BUNDLE")
		} else if taken.Source != "" {
			flags = append(flags, "--source", taken.Source)
		}
	}
	u.result.Snapshot, u.result.CreateFlags = taken.Name, shellescape.QuoteCommand(flags)
}
