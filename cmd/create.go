package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/alessio/shellescape"
	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/internal/interruptible"
	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

type createFlags struct {
	cluster.CreateOptions
	name        *nameFlag
	configFile  string
	size        *sizeFlags
	environment *environmentFlags
	wait        time.Duration
	dryRun      bool
	hosts       *hostFlags
	distro      *distroFlags
}

func (a *app) createCluster() *cobra.Command {
	var f createFlags
	c := &cobra.Command{
		Use:   "cluster",
		Short: "Create a cluster, and make it kubectl's current context",
		Long: "Create a cluster, and make it kubectl's current context.\n\n" +
			"Exit status 0 means usable: all nodes Ready, the default ServiceAccount there, and cluster DNS answering.\n" +
			"On hosts, pods on every node also reach a Service and pods on the other hosts.",
		Example: "  kindlike create cluster\n  kindlike create cluster --name ha --control-planes 3 --workers 2\n  kindlike create cluster --registry --load-balancer --port 8080:30080",
		Args:    cobra.NoArgs,
		RunE:    func(c *cobra.Command, _ []string) error { return a.create(c, f) },
	}
	f.name = a.addNameFlag(c)
	addConfigFlag(c, &f.configFile)
	f.size, f.environment = addSizeFlags(c), addEnvironmentFlags(c)
	f.hosts, f.distro = addHostFlags(c), addDistroFlags(c, &f.Force)
	addInstallPackagesFlag(c, &f.InstallPackages)
	addVersionAndSourceFlags(c, &f.KubernetesVersion, &f.Source)
	c.Flags().StringVar(&f.Image, "image", "", "the node image for every node, kindlike's or kind's")
	addKubeconfigFlag(c, &f.Kubeconfig)
	addTimeoutFlag(c, &f.Timeout)
	c.Flags().DurationVar(&f.wait, "wait", 0, "as in kind; create always waits, so this only lengthens --timeout")
	c.Flags().BoolVar(&f.dryRun, "dry-run", false, "check the config and print the plan, with no engine; hosts are checked, and not changed; -v 2 adds the rendered configs")
	c.Flags().BoolVar(&f.NoWait, "no-wait", false, "return once the nodes have joined, before the cluster is usable")
	c.Flags().BoolVar(&f.Retain, "retain", false, "keep the nodes after a failure, to look into")
	a.addTimingsFlag(c)
	return c
}

func (a *app) create(c *cobra.Command, f createFlags) error {
	desired, err := a.loadConfig(f.configFile, f.name, f.distro, f.hosts, f.size, f.environment)
	if err != nil {
		return err
	}
	if f.NoWait && f.wait > 0 {
		return errors.New("--wait and --no-wait contradict each other; leave one out")
	}
	f.Timeout = max(f.Timeout, f.wait)
	if f.dryRun {
		var plan *cluster.Plan
		if desired.WithDefaults().Provider == config.SSHProvider {
			plan, err = a.manager.PreflightCreate(c.Context(), desired, f.CreateOptions)
		} else {
			plan, err = interruptible.Get(c.Context(), func() (*cluster.Plan, error) {
				return a.manager.PlanCreate(desired, f.CreateOptions)
			})
		}
		if err != nil {
			return err
		}
		return a.printPlan(desired.Name, plan)
	}
	outliveReader()
	began := time.Now()
	if err := a.manager.Create(c.Context(), desired, f.CreateOptions); err != nil {
		return err
	}
	a.noteCreated(desired.Name, f.Kubeconfig, time.Since(began))
	return nil
}

func (a *app) noteCreated(name, kubeconfig string, took time.Duration) {
	try := []string{"kubectl", "get", "nodes"}
	switch kubeconfig {
	case os.DevNull:
		try = []string{"kindlike", "get", "kubeconfig", "--name", name}
	case "":
		a.noteContext(name)
	default:
		a.noteContext(name)
		try = append(try, "--kubeconfig", kubeconfig)
	}
	a.display.Notef("Created the cluster in %.1fs. Try: %s", took.Seconds(), shellescape.QuoteCommand(try))
}

// overrule is a group of flags that changes a config.
type overrule interface{ applyTo(*config.Cluster) error }

// loadConfig reads --config, settles the cluster's name, and applies flags in order.
func (a *app) loadConfig(file string, name *nameFlag, flags ...overrule) (desired *config.Cluster, err error) {
	limit := cmp.Or(a.timeout, cluster.DefaultTimeout)
	silent := fmt.Errorf("--config %s has not ended after %v; check the program that writes it", file, limit)
	ctx, cancel := context.WithTimeoutCause(a.ctx, limit, silent)
	defer cancel()
	desired, err = interruptible.Get(ctx, func() (*config.Cluster, error) {
		switch file {
		case "":
			return &config.Cluster{}, nil
		case "-":
			return config.Parse(a.stdin, "<stdin>")
		}
		return config.Load(file)
	})
	if err == nil {
		desired.Name = name.or(desired.Name)
	}
	for _, group := range flags {
		if err == nil {
			err = group.applyTo(desired)
		}
	}
	return desired, err
}

func (a *app) noteContext(clusterName string) {
	a.display.Notef("Set kubectl context to %q", "kind-"+clusterName)
}
