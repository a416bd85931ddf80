package cmd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) recoverCluster() *cobra.Command {
	var options cluster.RecoverOptions
	c := a.withName(&cobra.Command{
		Use:   "cluster",
		Short: "Bring back a cluster whose etcd has lost its quorum for good",
		Long: `etcd starts again from the surviving member with the newest data, or from a snapshot, and the lost
			control planes leave the cluster. kindlike says what may be lost, asks first, and keeps a copy of the
			data that it replaces. The command is refused while there is a quorum.`,
		Example: `
			# Recover after two of three control planes were destroyed
			kindlike recover cluster --name lab
			# Recover when no member has usable data
			kindlike recover cluster --name lab --snapshot nightly`,
		Args: nameIsAFlag,
	})
	a.addSnapshotFlag(c, &options.Snapshot, "snapshot", "take the objects from a snapshot, instead of from etcd")
	c.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask before replacing etcd's data")
	addTimeoutFlag(c, &options.Timeout)
	a.addTimingsFlag(c)
	c.RunE = func(c *cobra.Command, _ []string) error {
		name, began := a.clusterName(), beginChange()
		options.Confirm = func(r cluster.Recovery) error {
			defer func(asked time.Time) { began = began.Add(time.Since(asked)) }(time.Now())
			return a.confirmRecovery(c.Context(), name, r)
		}
		recovered, err := a.manager.Recover(c.Context(), name, options)
		if err != nil {
			return err
		}
		a.noteDone(began, "Recovered", fmt.Sprintf("cluster %q", name))
		if len(recovered.Lost) > 0 {
			a.display.Notef("To replace the lost control planes, run 'kindlike apply --config FILE', "+
				"or 'kindlike create node --name %s --role control-plane --count %d'.", name, len(recovered.Lost))
		}
		if options.Snapshot != "" {
			a.display.Notef("The volumes have kept their data. To get the snapshot's too, "+
				"run 'kindlike reset cluster --name %s --snapshot %s'.", name, options.Snapshot)
		}
		return nil
	}
	return c
}

func (a *app) confirmRecovery(ctx context.Context, name string, r cluster.Recovery) error {
	a.display.Notef("%s", strings.TrimSpace(section("The recovery does this", describeRecovery(r))))
	if a.yes {
		return nil
	}
	return a.askConsent(ctx, consent{
		cluster:  name,
		reason:   "may lose data",
		question: fmt.Sprintf("Recover the cluster %q?", name),
		action:   "recover the cluster",
		declined: "etcd's data was not changed",
	})
}

func describeRecovery(r cluster.Recovery) (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	if r.SnapshotTaken.IsZero() {
		add("etcd starts again with the data of %s. The last writes before the failure may be lost.", r.From)
	} else {
		add("etcd starts again on %s with the snapshot's objects. All changes since %s are lost, and all pods restart.",
			r.From, r.SnapshotTaken.Format(time.DateTime+" MST"))
	}
	if len(r.Rejoining) > 0 {
		add("The data of %s is replaced with that.", strings.Join(r.Rejoining, ", "))
	}
	add("Each surviving control plane keeps a copy of its data in %s.", r.Copy)
	if len(r.Lost) > 0 {
		add("These control planes leave the cluster: %s. Any volumes on them are lost.", strings.Join(r.Lost, ", "))
	}
	if len(r.Unreachable) > 0 {
		add("Keep %s switched off until they are cleaned, or they may serve their old data.",
			strings.Join(r.Unreachable, ", "))
	}
	return lines
}
