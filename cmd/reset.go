package cmd

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) resetCluster() *cobra.Command {
	var options cluster.ResetOptions
	c := a.withName(&cobra.Command{
		Use:   "cluster",
		Short: "Put a running cluster back to how it was created, or to a snapshot",
		Long: `Everything that was made since is discarded, including volumes and their data. Everything that was
			changed or deleted is restored. The kubeconfig, the nodes and the loaded images stay.

			The command returns once the cluster is usable. For a cluster on hosts, kindlike asks first.`,
		Example: `
			# Make the cluster named "kind" as good as new
			kindlike reset cluster
			# Go back to the snapshot "seeded", and leave the unchanged pods running
			kindlike reset cluster --snapshot seeded --keep-pods
			# List everything that a reset of the cluster "dev" would change
			kindlike reset cluster --name dev --dry-run -v 1`,
		Args: nameIsAFlag,
	})
	a.addSnapshotFlag(c, &options.Snapshot, "snapshot", "go back to a snapshot, instead of to the cluster as created")
	flags := c.Flags()
	flags.BoolVar(&options.KeepPods, "keep-pods", false, "do not restart pods whose spec and volumes have not changed")
	flags.BoolVar(&a.dryRun, "dry-run", false, "print what would change, and change nothing; -v 1 lists every object")
	flags.BoolVarP(&a.yes, "yes", "y", false, "do not ask before resetting a cluster on hosts")
	addTimeoutFlag(c, &options.Timeout)
	a.addTimingsFlag(c)
	c.RunE = func(c *cobra.Command, _ []string) error {
		if a.dryRun {
			return a.previewReset(c.Context(), a.clusterName(), options)
		}
		return a.reset(c.Context(), a.clusterName(), options)
	}
	return c
}

func (a *app) previewReset(ctx context.Context, name string, options cluster.ResetOptions) error {
	difference, plan, err := a.manager.PlanReset(ctx, name, options)
	if err != nil {
		return err
	}
	_, err = io.WriteString(a.stdout, describeDifference(name, difference, a.verbosity > 0)+describeSteps(plan.Steps))
	return err
}

func (a *app) reset(ctx context.Context, name string, options cluster.ResetOptions) error {
	asks, err := a.needsConsent(name)
	if err != nil {
		return err
	}
	began := beginChange()
	if asks {
		options.Confirm = func(difference cluster.Difference) error {
			asked := time.Now()
			err := a.confirmReset(ctx, name, difference)
			began = began.Add(time.Since(asked))
			return err
		}
	}
	difference, err := a.manager.Reset(ctx, name, options)
	if err != nil {
		return err
	}
	a.display.Notef("Reset cluster %q in %.1fs: %s.", name, time.Since(began).Seconds(), countDifference(difference))
	return nil
}

func (a *app) confirmReset(ctx context.Context, name string, difference cluster.Difference) error {
	a.display.Notef("%s", strings.TrimSpace(describeDifference(name, difference, a.verbosity > 0)))
	return a.askConsent(ctx, consent{
		cluster:  name,
		question: fmt.Sprintf("Reset the cluster %q?", name),
		action:   "reset the cluster",
		declined: "nothing was changed",
	})
}
