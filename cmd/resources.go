package cmd

import (
	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/config"
)

// addResourceFlags takes the nodes that the flags are for, such as "every node".
func addResourceFlags(c *cobra.Command, resources *config.Resources, nodes string) {
	c.Flags().StringVar(&resources.CPU, "node-cpu", "", "the `CORES` that "+nodes+" has for pods, such as 2 or 1500m")
	c.Flags().StringVar(&resources.Memory, "node-memory", "",
		"the `SIZE` of memory that "+nodes+" has for pods, such as 2Gi")
}

// applyResources comes after all that decides which nodes there are.
func applyResources(desired *config.Cluster, resources config.Resources) {
	if resources == (config.Resources{}) {
		return
	}
	if len(desired.Nodes) == 0 {
		desired.Nodes = []config.Node{{}}
	}
	for i := range desired.Nodes {
		desired.Nodes[i].Resources = resources.Or(desired.Nodes[i].Resources)
	}
}
