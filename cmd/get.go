package cmd

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/internal/suggest"
	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

func (a *app) getClusters() *cobra.Command {
	c := &cobra.Command{
		Use:   "clusters",
		Short: "List all clusters, including stopped ones",
		Long:  "With -o wide, kindlike asks each cluster's nodes for details, and logs in to hosts to do so.",
		Example: `
			# Print the names of all clusters
			kindlike get clusters
			# Also show each cluster's provider, distribution, version, size, state and age
			kindlike get clusters -o wide`,
		Args: cobra.NoArgs,
	}
	format := addOutputFlag(c, "name", wideFormat)
	c.RunE = func(c *cobra.Command, _ []string) error {
		const none = "No kind clusters found."
		clusters, err := a.manager.List(c.Context())
		if err != nil {
			return err
		}
		if format.chosen == wideFormat {
			return a.printWide(c.Context(), clusters, clusterHeading, none, clusterRows)
		}
		return printList(a, format, clusters, "", none, func(info cluster.Info) string { return info.Name })
	}
	return c
}

func (a *app) getNodes() *cobra.Command {
	c := a.withName(&cobra.Command{
		Use:   "nodes",
		Short: "List a cluster's nodes",
		Long:  "As in kind, a cluster in containers with several control planes also lists its API load balancer.",
		Example: `
			# Print the names of the nodes of the cluster "dev"
			kindlike get nodes --name dev
			# Show the role, version, state, address and age of every cluster's nodes
			kindlike get nodes --all-clusters -o wide`,
		Args: cobra.NoArgs,
	})
	format := addOutputFlag(c, "name", wideFormat)
	all := c.Flags().BoolP("all-clusters", "A", false, "list the nodes of every cluster, and ignore --name")
	c.RunE = func(c *cobra.Command, _ []string) error {
		clusters, err := a.manager.List(c.Context())
		if err != nil {
			return err
		}
		none := "No kind nodes found for any cluster."
		if !*all {
			name := a.clusterName()
			near := suggest.DidYouMean(name, clusterNames(clusters))
			clusters = slices.DeleteFunc(clusters, func(info cluster.Info) bool { return info.Name != name })
			none = fmt.Sprintf("No kind nodes found for cluster %q.", name)
			if near != "" {
				none += "\nNo cluster has that name; " + near
			}
		}
		if format.chosen == wideFormat {
			return a.printWide(c.Context(), clusters, nodeHeading, none, nodeRows)
		}
		return printList(a, format, nodesOf(clusters), "", none, func(node cluster.Node) string { return node.Name })
	}
	return c
}

func nodesOf(clusters []cluster.Info) (nodes []cluster.Node) {
	for _, info := range clusters {
		nodes = append(nodes, info.Nodes...)
	}
	return nodes
}

// runsKubernetes is false for the API load balancer.
func runsKubernetes(node cluster.Node) bool {
	return node.Role == string(config.ControlPlane) || node.Role == string(config.Worker)
}

func (a *app) getKubeconfig() *cobra.Command {
	var options cluster.KubeconfigOptions
	c := a.withName(&cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig with a cluster's admin credentials",
		Example: `
			# Save the kubeconfig of the cluster "dev" in a file
			kindlike get kubeconfig --name dev > dev.kubeconfig`,
		Args: cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			kubeconfig, err := a.manager.Kubeconfig(c.Context(), a.clusterName(), options)
			if err != nil {
				return err
			}
			return a.println(string(kubeconfig))
		},
	})
	addInternalFlag(c, &options.Internal)
	return c
}
