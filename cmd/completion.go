package cmd

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// addCompletionCommand gives cobra's command the examples, and the exit status, that the others have.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	c, _, _ := root.Find([]string{"completion"})
	c.Args = cobra.ArbitraryArgs
	c.RunE = needsSubcommand
	c.Short = "Print a script that completes commands, flags and names in your shell"
	c.Long = "Each shell's --help says how to load the script."
	for _, shell := range c.Commands() {
		// The first line repeats the summary, and tabs would be taken for the source's.
		_, shell.Long, _ = strings.Cut(strings.ReplaceAll(shell.Long, "\t", "  "), "\n")
		shell.Example = "# Save the script for " + shell.Name() + "\nkindlike completion " + shell.Name() + " > FILE"
	}
}

func completeFlag(c *cobra.Command, flag string, complete cobra.CompletionFunc) {
	_ = c.RegisterFlagCompletionFunc(flag, complete) // It fails only for a flag that does not exist.
}

// addChoiceFlag adds a flag whose help, at %s, and completion list its choices. Package cluster checks the value.
func addChoiceFlag[T ~string](c *cobra.Command, value *string, name, usage string, choices ...T) {
	var words []string
	for _, choice := range choices {
		words = append(words, string(choice))
	}
	c.Flags().StringVar(value, name, *value, strings.Replace(usage, "%s", oneOf(words), 1))
	completeFlag(c, name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

// oneOf joins two or more choices as "a, b or c".
func oneOf(choices []string) string {
	last := len(choices) - 1
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}

func (a *app) completeClusters(c *cobra.Command, given []string, _ string) ([]string, cobra.ShellCompDirective) {
	clusters, _ := a.manager.List(c.Context()) // With no engine there is nothing to offer.
	return without(clusterNames(clusters), given), cobra.ShellCompDirectiveNoFileComp
}

// completeNodes offers the nodes of the cluster that was named, or else of all.
func (a *app) completeNodes(c *cobra.Command, given []string, _ string) ([]string, cobra.ShellCompDirective) {
	return without(a.kubernetesNodes(c, a.givenName()), given), cobra.ShellCompDirectiveNoFileComp
}

// completeNodeList offers the next entry of a list that commas separate.
func (a *app) completeNodeList(c *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	finished := typed[:strings.LastIndex(typed, ",")+1]
	names := without(a.kubernetesNodes(c, a.clusterName()), strings.Split(finished, ","))
	for i := range names {
		names[i] = finished + names[i]
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// kubernetesNodes names the nodes of a cluster, or with no name, of all.
func (a *app) kubernetesNodes(c *cobra.Command, clusterName string) (names []string) {
	clusters, _ := a.manager.List(c.Context()) // With no engine there is nothing to offer.
	for _, node := range nodesOf(clusters) {
		if runsKubernetes(node) && (clusterName == "" || node.Cluster == clusterName) {
			names = append(names, node.Name)
		}
	}
	return names
}

func (a *app) completeSnapshots(_ *cobra.Command, given []string, _ string) ([]string, cobra.ShellCompDirective) {
	return without(a.snapshotNames(), given), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) snapshotNames() (names []string) {
	snapshots, _ := a.manager.Snapshots() // A damaged one is not offered.
	for _, s := range snapshots {
		names = append(names, s.Name)
	}
	return names
}

func without(names, given []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(given, name) })
}

func clusterNames(clusters []cluster.Info) (names []string) {
	for _, info := range clusters {
		names = append(names, info.Name)
	}
	return names
}
