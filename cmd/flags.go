package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

const nameVariable = "KIND_CLUSTER_NAME"

// withName gives a command the flag --name.
func (a *app) withName(c *cobra.Command) *cobra.Command {
	usage := fmt.Sprintf("the cluster's name (default $%s, or %q)", nameVariable, config.DefaultName)
	c.Flags().StringVarP(&a.name, "name", "n", "", usage)
	completeFlag(c, "name", a.completeClusters)
	return c
}

// givenName is the cluster's name from the flag or the environment, or else "".
func (a *app) givenName() string { return cmp.Or(a.name, os.Getenv(nameVariable)) }

func (a *app) clusterName() string { return cmp.Or(a.givenName(), config.DefaultName) }

// clusterOf returns a node's cluster. Nodes' names are unique, so the user need not name the cluster.
func (a *app) clusterOf(c *cobra.Command, nodeName string) string {
	if a.givenName() == "" {
		clusters, _ := a.manager.List(c.Context()) // The command itself will say what is wrong.
		for _, node := range nodesOf(clusters) {
			if node.Name == nodeName {
				return node.Cluster
			}
		}
	}
	return a.clusterName()
}

// timeoutFlag is a time that must be positive.
type timeoutFlag time.Duration

func addTimeoutFlag(c *cobra.Command, timeout *time.Duration) {
	*timeout = cluster.DefaultTimeout
	c.Flags().Var((*timeoutFlag)(timeout), "timeout", "how long the command may take, apart from building a node image")
}

func (*timeoutFlag) Type() string { return "duration" }

func (f *timeoutFlag) String() string { return time.Duration(*f).String() }

func (f *timeoutFlag) Set(text string) error {
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout <= 0 {
		return errors.New("give a positive time, such as 10m")
	}
	*f = timeoutFlag(timeout)
	return nil
}

func (a *app) addTimingsFlag(c *cobra.Command) {
	c.Flags().BoolVar(&a.timings, "timings", false, "print how long each node's steps took, and mark the critical path")
	if c.Flags().Lookup("dry-run") != nil {
		c.MarkFlagsMutuallyExclusive("timings", "dry-run")
	}
}

func addKubeconfigFlag(c *cobra.Command, path *string) {
	c.Flags().StringVar(path, "kubeconfig", "", "the kubeconfig file to change (default $KUBECONFIG or ~/.kube/config)")
}

func addEngineFlag(c *cobra.Command, provider *string) {
	engines := slices.DeleteFunc(cluster.Providers(), needsHosts)
	addChoiceFlag(c, provider, "provider", "the container engine: %s "+defaultProvider, engines...)
}

const defaultProvider = "(default $KIND_EXPERIMENTAL_PROVIDER, or whichever engine is installed)"

// needsHosts is false for a provider that does not exist, which package cluster refuses.
func needsHosts(provider config.Provider) bool {
	capabilities, err := cluster.CapabilitiesOf(provider)
	return err == nil && !capabilities.ProvisionsMachines
}

func addInternalFlag(c *cobra.Command, internal *bool) {
	c.Flags().BoolVar(internal, "internal", false, "use the API server's address on the container network")
}

func addVersionAndSourceFlags(c *cobra.Command, version, source *string) {
	c.Flags().StringVar(version, "kubernetes-version", "",
		"the Kubernetes version, such as 1.34.3 or 1.34 (default 1.37.1 from release, 1.34.3 from packages)")
	c.Flags().StringVar(source, "source", "", "where Kubernetes comes from: release, packages, "+
		"or a bundle's directory (default $KINDLIKE_SOURCE, or release if that can be reached)")
}

func addNewNodeFlags(c *cobra.Command, installPackages, retain *bool) {
	c.Flags().BoolVar(installPackages, "install-packages", false,
		"install the packages that new hosts lack, with apt-get or dnf")
	c.Flags().BoolVar(retain, "retain", false, "keep the new nodes after a failure, for debugging")
}

func (a *app) addYesFlag(c *cobra.Command) {
	c.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask before removing Kubernetes from hosts")
}

func (a *app) addRemovalFlags(c *cobra.Command, forget *bool) {
	c.Flags().BoolVar(forget, "forget", false, "forget hosts that cannot be reached, without cleaning them")
	a.addYesFlag(c)
}

func addDiscardFlag(c *cobra.Command, discard *bool) {
	c.Flags().BoolVar(discard, "discard-volumes", false,
		"remove nodes even if some of their volumes cannot be moved; those volumes are lost")
}
