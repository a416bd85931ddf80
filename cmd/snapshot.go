package cmd

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) createSnapshot() *cobra.Command {
	var options cluster.SnapshotOptions
	c := a.withName(&cobra.Command{
		Use:   "snapshot SNAPSHOT",
		Short: "Save a running cluster's config, objects, volumes and loaded images",
		Long: `The snapshot is kept on this machine, and outlives the cluster. Pods that have volumes are paused
			while those are copied, so the data is as it would be after a power cut.`,
		Example: `
			# Save the cluster "dev" as the snapshot "seeded"
			kindlike create snapshot seeded --name dev`,
		Args:              needsArguments(1, "give the snapshot one name, as in 'kindlike create snapshot seeded'"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(c *cobra.Command, args []string) error {
			began := beginChange()
			s, err := a.manager.CreateSnapshot(c.Context(), a.clusterName(), args[0], options)
			if err != nil {
				return err
			}
			a.display.Notef("Created snapshot %q in %.1fs: %s, with %s and %s.", s.Name, time.Since(began).Seconds(),
				humanSize(s.Size), count(s.Volumes, "volume"), count(s.Images, "image"))
			return nil
		},
	})
	addTimeoutFlag(c, &options.Timeout)
	a.addTimingsFlag(c)
	return c
}

func (a *app) getSnapshots() *cobra.Command {
	c := &cobra.Command{
		Use:   "snapshots",
		Short: "List the snapshots on this machine",
		Long:  "Snapshots share what they have in common, so together they may take less space than their sizes say.",
		Example: `
			# Show each snapshot's cluster, version, size and age
			kindlike get snapshots`,
		Args: cobra.NoArgs,
	}
	format := addOutputFlag(c, "table", "name")
	c.RunE = func(*cobra.Command, []string) error {
		snapshots, damaged := a.manager.Snapshots()
		if damaged != nil && len(snapshots) == 0 {
			return damaged
		}
		heading := "NAME\tCLUSTER\tDISTRIBUTION\tVERSION\tVOLUMES\tIMAGES\tSIZE\tAGE"
		row := snapshotRow
		if format.chosen == "name" {
			heading = ""
			row = func(s cluster.Snapshot) string { return s.Name }
		}
		return errors.Join(printList(a, format, snapshots, heading, "No snapshots found.", row), damaged)
	}
	return c
}

func snapshotRow(s cluster.Snapshot) string {
	return wideRow(s.Name, s.Cluster, string(s.Distro), s.KubernetesVersion,
		strconv.Itoa(s.Volumes), strconv.Itoa(s.Images), humanSize(s.Size), age(s.Created))
}

func humanSize(bytes int64) string { return units.HumanSizeWithPrecision(float64(bytes), 3) }

func (a *app) deleteSnapshot() *cobra.Command {
	return &cobra.Command{
		Use:   "snapshot SNAPSHOT...",
		Short: "Delete snapshots from this machine",
		Long:  "Clusters that were created from a snapshot do not need it any more.",
		Example: `
			# Delete the snapshot "seeded"
			kindlike delete snapshot seeded`,
		ValidArgsFunction: a.completeSnapshots,
		RunE: func(c *cobra.Command, names []string) (problems error) {
			if len(names) == 0 {
				return errors.New("name at least one snapshot; 'kindlike get snapshots' lists them")
			}
			beginChange()
			for _, name := range names {
				err := a.manager.DeleteSnapshot(c.Context(), name)
				if err == nil {
					a.display.Notef("Deleted snapshot %q.", name)
				}
				problems = errors.Join(problems, err)
			}
			return problems
		},
	}
}

func (a *app) exportSnapshot() *cobra.Command {
	return &cobra.Command{
		Use:   "snapshot SNAPSHOT FILE",
		Short: "Write a snapshot to one file, for another machine or a CI cache",
		Long: `The file holds the cluster's Secrets, so only its owner can read it. A file of that name is
			replaced once the new one is complete. With - for the file, the snapshot goes to standard output.`,
		Example: `
			# Write the snapshot "seeded" to a file, which 'create cluster --from-snapshot' can read
			kindlike export snapshot seeded seeded.snapshot`,
		Args: needsArguments(2, "name a snapshot and a file, as in 'kindlike export snapshot seeded seeded.snapshot'"),
		ValidArgsFunction: func(c *cobra.Command, given []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(given) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.completeSnapshots(c, given, typed)
		},
		RunE: func(c *cobra.Command, args []string) error {
			name, path := args[0], args[1]
			export := func(w io.Writer) error { return a.manager.ExportSnapshot(c.Context(), name, w) }
			began := beginChange()
			if err := a.writeOutput(path, export); err != nil {
				return err
			}
			a.noteDone(began, "Exported", fmt.Sprintf("snapshot %q", name))
			return nil
		},
	}
}

// snapshotFlag refuses an empty value, as from an unset shell variable, which would mean no snapshot at all.
type snapshotFlag string

func (a *app) addSnapshotFlag(c *cobra.Command, snapshot *string, name, usage string) {
	c.Flags().Var((*snapshotFlag)(snapshot), name, usage)
	completeFlag(c, name, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return a.snapshotNames(), cobra.ShellCompDirectiveDefault // Shells offer files if no name fits.
	})
}

func (*snapshotFlag) Type() string { return "SNAPSHOT|FILE" }

func (f *snapshotFlag) String() string { return string(*f) }

func (f *snapshotFlag) Set(text string) error {
	if text == "" {
		return errors.New("give the name of a snapshot, or the path of an exported one")
	}
	*f = snapshotFlag(text)
	return nil
}
