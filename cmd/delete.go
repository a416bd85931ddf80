package cmd

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) deleteCluster() *cobra.Command {
	var options cluster.DeleteOptions
	c := a.withName(&cobra.Command{
		Use:   "cluster",
		Short: "Delete a cluster, with its nodes, volumes and kubeconfig entries",
		Long:  "Deleting a cluster that does not exist is not an error. For a cluster on hosts, kindlike asks first.",
		Example: `
			# Delete the cluster named "kind"
			kindlike delete cluster
			# Remove Kubernetes from the hosts of the cluster "lab", without being asked
			kindlike delete cluster --name lab --yes`,
		Args: nameIsAFlag,
		RunE: func(c *cobra.Command, _ []string) error { return a.delete(c.Context(), a.clusterName(), options) },
	})
	addKubeconfigFlag(c, &options.Kubeconfig)
	a.addRemovalFlags(c, &options.Forget)
	return c
}

func (a *app) delete(ctx context.Context, name string, options cluster.DeleteOptions) error {
	if err := a.confirm(ctx, name, "all its hosts"); err != nil {
		return err
	}
	beginChange()
	return a.manager.Delete(ctx, name, options)
}

func (a *app) deleteClusters() *cobra.Command {
	var options cluster.DeleteOptions
	c := &cobra.Command{
		Use:   "clusters [NAME...]",
		Short: "Delete several clusters, or all clusters",
		Long:  "If an installed container engine does not answer, --all deletes the other clusters and then fails.",
		Example: `
			# Delete two clusters
			kindlike delete clusters dev staging
			# Delete every cluster
			kindlike delete clusters --all`,
		ValidArgsFunction: a.completeClusters,
	}
	all := c.Flags().BoolP("all", "A", false, "delete every cluster, including kind's and those on hosts")
	addKubeconfigFlag(c, &options.Kubeconfig)
	a.addRemovalFlags(c, &options.Forget)
	c.RunE = func(c *cobra.Command, names []string) (problems error) {
		if *all == (len(names) > 0) || slices.Contains(names, "") {
			return errors.New("either name the clusters to delete, or use --all")
		}
		if *all {
			var clusters []cluster.Info
			clusters, problems = a.manager.ListAll(c.Context())
			names = clusterNames(clusters)
		}
		for _, name := range names {
			problems = errors.Join(problems, a.delete(c.Context(), name, options))
		}
		return problems
	}
	return c
}
