package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/alessio/shellescape"
	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/internal/interruptible"
	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

func (a *app) createCluster() *cobra.Command {
	var (
		flags   configFlags
		options cluster.CreateOptions
	)
	c := a.withName(&cobra.Command{
		Use:   "cluster",
		Short: "Create a cluster, and make it kubectl's current context",
		Long: `The command returns once the cluster is usable: all nodes are Ready, the default ServiceAccount
			exists, and cluster DNS answers. On hosts, pods also reach a Service and the pods on other hosts.

			A dry run needs no container engine. It runs the preflight checks on hosts, and changes nothing there.`,
		Example: `
			# Create a cluster named "kind" with one node
			kindlike create cluster
			# Create a highly available cluster
			kindlike create cluster --name ha --control-planes 3 --workers 2
			# Add a local registry and a Service load balancer, and publish a node port
			kindlike create cluster --registry --load-balancer --port 8080:30080
			# Clone the cluster that the snapshot "seeded" was taken of
			kindlike create cluster --name copy --from-snapshot seeded
			# Install a cluster on two hosts over SSH
			kindlike create cluster --name lab --control-plane-host ops@lab1 --worker-host ops@lab2`,
		Args: cobra.NoArgs,
	})
	flags.addSizeFlags(c)
	a.addCreateFlags(c, &flags, &options)
	a.addSnapshotFlag(c, &options.FromSnapshot, "from-snapshot",
		"start with a snapshot's config, objects, volumes and images")
	wait := c.Flags().Duration("wait", 0, "raise --timeout to this; unlike kind, kindlike waits by default")
	c.Flags().BoolVar(&options.NoWait, "no-wait", false, "return once the nodes have joined, before they are usable")
	c.RunE = func(c *cobra.Command, _ []string) error {
		desired, err := a.loadConfig(c, &flags, options.Timeout)
		if err != nil {
			return err
		}
		if options.NoWait && *wait > 0 {
			return errors.New("--wait and --no-wait contradict each other; leave one out")
		}
		options.Timeout = max(options.Timeout, *wait)
		if a.dryRun {
			return a.previewCreate(c.Context(), desired, options)
		}
		var addresses []cluster.Address
		options.Ready = func(ready []cluster.Address) { addresses = ready }
		began := beginChange()
		if err := a.manager.Create(c.Context(), desired, options); err != nil {
			return err
		}
		a.noteCreated(desired.Name, options.Kubeconfig, addresses, time.Since(began))
		return nil
	}
	return c
}

// previewCreate connects only to the user's own hosts, which may fail the preflight checks.
func (a *app) previewCreate(ctx context.Context, desired *config.Cluster, options cluster.CreateOptions) (err error) {
	var plan *cluster.Plan
	if needsHosts(desired.Provider) {
		plan, err = a.manager.PreflightCreate(ctx, desired, options)
	} else {
		plan, err = interruptible.Get(ctx, func() (*cluster.Plan, error) { return a.manager.PlanCreate(desired, options) })
	}
	if err != nil {
		return err
	}
	return a.printPlan(desired.Name, plan)
}

var addressLabels = map[cluster.AddressKind]string{
	cluster.APIAddress:            "API server",
	cluster.RegistryAddress:       "Local registry",
	cluster.LoadBalancerAddresses: "LoadBalancer IPs",
	cluster.IngressAddress:        "Ingress",
	cluster.PortAddress:           "Published port",
}

// noteCreated lists what a new cluster serves, and the commands to try next.
func (a *app) noteCreated(name, kubeconfig string, addresses []cluster.Address, took time.Duration) {
	kubectl := "kubectl get nodes --context " + contextOf(name)
	if kubeconfig != "" {
		kubectl += " --kubeconfig " + shellescape.Quote(kubeconfig)
	}
	try := []string{kubectl}
	if kubeconfig == os.DevNull {
		try = []string{"kindlike get kubeconfig --name " + name}
	} else {
		a.noteContext(name)
	}
	a.display.Notef("Created the cluster in %.1fs.", took.Seconds())
	for _, each := range addresses {
		label := cmp.Or(addressLabels[each.Kind], string(each.Kind))
		a.display.Notef("  %-18s%s", label+":", strings.TrimSuffix(each.Address+" -> "+each.Target, " -> "))
		if each.Kind == cluster.RegistryAddress {
			try = append(try, fmt.Sprintf("docker tag app:dev %s && docker push %[1]s", each.Address+"/app:dev"))
		}
	}
	a.display.Notef("Try:\n  %s", strings.Join(try, "\n  "))
}

func contextOf(clusterName string) string { return "kind-" + clusterName }

func (a *app) noteContext(clusterName string) {
	a.display.Notef("Set kubectl context to %q", contextOf(clusterName))
}
