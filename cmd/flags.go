package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

const nameVariable = "KIND_CLUSTER_NAME"

// nameFlag is --name, with its fallbacks.
type nameFlag struct{ given string }

func (a *app) addNameFlag(c *cobra.Command) *nameFlag {
	f := &nameFlag{}
	c.Flags().StringVarP(&f.given, "name", "n", "", fmt.Sprintf("the cluster's name (default $%s, or %q)", nameVariable, config.DefaultName))
	// The flag exists, so this cannot fail.
	_ = c.RegisterFlagCompletionFunc("name", a.completeWith(clusterNames))
	return f
}

// or returns the name, with fromConfig ranking below the flag and the variable.
func (f *nameFlag) or(fromConfig string) string {
	return cmp.Or(f.given, os.Getenv(nameVariable), fromConfig, config.DefaultName)
}

func (f *nameFlag) value() string { return f.or("") }

// owning returns the cluster of some nodes. Nodes' names are unique, so it need not be given.
func (a *app) owning(c *cobra.Command, f *nameFlag, nodes []string) string {
	if f.given == "" && os.Getenv(nameVariable) == "" {
		clusters, _ := a.manager.List(c.Context()) // The command itself will say what is wrong.
		for _, info := range clusters {
			if slices.Contains(nodeNames(info), nodes[0]) {
				return info.Name
			}
		}
	}
	return f.value()
}

func addConfigFlag(c *cobra.Command, file *string) {
	c.Flags().StringVar(file, "config", "", "a config file, kindlike's or kind's; - reads standard input")
}

// timeoutFlag is a time that must be positive.
type timeoutFlag time.Duration

func addTimeoutFlag(c *cobra.Command, timeout *time.Duration) {
	*timeout = cluster.DefaultTimeout
	c.Flags().Var((*timeoutFlag)(timeout), "timeout", "how long to allow, not counting a build of the node image")
}

func (*timeoutFlag) Type() string { return "duration" }

func (f *timeoutFlag) String() string { return time.Duration(*f).String() }

func (f *timeoutFlag) Set(text string) error {
	timeout, err := time.ParseDuration(text)
	if *f = timeoutFlag(timeout); err != nil || timeout <= 0 {
		return errors.New("give a positive time, such as 10m")
	}
	return nil
}

func (a *app) addTimingsFlag(c *cobra.Command) {
	c.Flags().BoolVar(&a.timings, "timings", false, "end with a waterfall of each node's steps, and mark the critical path")
	if c.Flags().Lookup("dry-run") != nil {
		c.MarkFlagsMutuallyExclusive("timings", "dry-run")
	}
}

func addKubeconfigFlag(c *cobra.Command, path *string) {
	c.Flags().StringVar(path, "kubeconfig", "", "the kubeconfig file to change (default $KUBECONFIG, or ~/.kube/config)")
}

func addEngineFlag(c *cobra.Command, provider *config.Provider) {
	c.Flags().StringVar((*string)(provider), "provider", "", "docker or podman (default $KIND_EXPERIMENTAL_PROVIDER, or docker)")
}

func addInternalFlag(c *cobra.Command, internal *bool) {
	c.Flags().BoolVar(internal, "internal", false, "use the API's address on the container network")
}

func addVersionAndSourceFlags(c *cobra.Command, version, source *string) {
	c.Flags().StringVar(version, "kubernetes-version", "", "such as 1.34.3 or 1.34 (default 1.37.1 from release, 1.34.3 from packages)")
	c.Flags().StringVar(source, "source", "", "where the node image's contents come from: release, packages, or a bundle's directory "+
		"(default $KINDLIKE_SOURCE, or release where it can be reached)")
}

func clusterNames(info cluster.Info) []string { return []string{info.Name} }

func nodeNames(info cluster.Info) (names []string) {
	for _, node := range info.Nodes {
		names = append(names, node.Name)
	}
	return names
}

func (a *app) completeWith(namesOf func(cluster.Info) []string) cobra.CompletionFunc {
	return func(c *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		clusters, _ := a.manager.List(c.Context()) // With no engine there is nothing to offer.
		for _, info := range clusters {
			names = append(names, namesOf(info)...)
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// nameIsAFlag refuses arguments, where people are likely to give the cluster's name as one.
func nameIsAFlag(c *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("'%s' takes the name as a flag; write --name %s", strings.TrimPrefix(c.CommandPath(), c.Root().Name()+" "), args[0])
	}
	return nil
}

func needsNodes(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name at least one node; 'kindlike get nodes' lists them")
	}
	return nil
}
