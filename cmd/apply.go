package cmd

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) apply() *cobra.Command {
	var (
		options     cluster.ApplyOptions
		configFile  string
		dryRun, yes bool
	)
	c := &cobra.Command{
		Use:   "apply --config FILE",
		Short: "Create a cluster, or bring it to its config",
		Long: "Create a cluster, or bring it to its config: start stopped nodes, join missing ones, finish what an\n" +
			"interrupted run began, update labels and taints, load its images and apply its manifests. Any other change is refused.\n\n" +
			"Exit status 0 means usable, and the cluster is then kubectl's current context.",
		Example: "  kindlike apply --config cluster.yaml --dry-run\n  kindlike apply --config cluster.yaml --prune",
		Args:    cobra.NoArgs,
	}
	name := a.addNameFlag(c)
	addConfigFlag(c, &configFile)
	hosts, distro, environment := addHostFlags(c), addDistroFlags(c, &options.Force), addEnvironmentFlags(c)
	addInstallPackagesFlag(c, &options.InstallPackages)
	addVersionAndSourceFlags(c, &options.KubernetesVersion, &options.Source)
	addKubeconfigFlag(c, &options.Kubeconfig)
	addTimeoutFlag(c, &options.Timeout)
	c.Flags().StringVar(&options.Image, "image", "", "the node image for every node, kindlike's or kind's")
	c.Flags().BoolVar(&options.Prune, "prune", false, "remove the nodes that the config does not list")
	addDiscardFlag(c, &options.DiscardVolumes)
	c.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask before --prune removes Kubernetes from hosts")
	c.Flags().BoolVar(&options.Retain, "retain", false, "keep new nodes after a failure, to look into")
	c.Flags().BoolVar(&dryRun, "dry-run", false, "print the steps, and change nothing; -v 2 adds the new nodes' configs")
	a.addTimingsFlag(c)
	c.RunE = func(c *cobra.Command, _ []string) error {
		if configFile == "" && len(hosts.controlPlanes) == 0 {
			return errors.New("name the config file with --config, or give --config - for standard input")
		}
		desired, err := a.loadConfig(configFile, name, distro, hosts, environment)
		if err != nil {
			return err
		}
		if dryRun {
			plan, err := a.manager.PlanApply(c.Context(), desired, options)
			if err != nil {
				return err
			}
			return a.printPlan(desired.Name, plan)
		}
		options.Confirm = a.confirming(c.Context(), desired.Name, yes)
		outliveReader()
		began := time.Now()
		changes, err := a.manager.Apply(c.Context(), desired, options)
		switch {
		case err != nil:
		case changes.Created:
			a.noteCreated(desired.Name, options.Kubeconfig, time.Since(began))
		case changes.None():
			a.display.Notef("Cluster %q is as the config says.", desired.Name)
		default:
			a.noteDone("Started", changes.Started, time.Time{})
			a.noteDone("Took back the removal of", changes.Restored, time.Time{})
			a.noteDone("Added", changes.Joined, time.Time{})
			a.noteDone("Updated the labels and taints of", changes.Updated, time.Time{})
			a.noteDone("Removed", changes.Removed, time.Time{})
			a.noteDone("Applied", []string{"the config"}, began)
		}
		return err
	}
	return c
}

// noteDone says what was done to some things, if there are any, and how long it took, if began is set.
func (a *app) noteDone(verb string, things []string, began time.Time) {
	switch list := strings.Join(things, ", "); {
	case len(things) == 0:
	case began.IsZero():
		a.display.Notef("%s %s.", verb, list)
	default:
		a.display.Notef("%s %s in %.1fs.", verb, list, time.Since(began).Seconds())
	}
}
