package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// targetSyntax is a node port, or else a Service or a workload, and perhaps its port.
var targetSyntax = regexp.MustCompile(
	`^(?:(\d+)|(?:(?:svc/|services?/)?([a-z0-9-]+)|([A-Za-z.]+/[^:]+))(?::([a-z0-9-]+))?)$`)

func (a *app) forwardAdd() *cobra.Command {
	var options cluster.ForwardOptions
	c := a.withName(&cobra.Command{
		Use:   "add PORT[/udp] KIND/NAME[:PORT]|NODEPORT",
		Short: "Forward a port on 127.0.0.1 to a Service, pod, workload or node port, and print the address",
		Long: `KIND is svc, pod, deploy, sts, ds or rs. A Service may be headless.

			Unlike 'kubectl port-forward', the forward stays after the command exits, and follows the target's
			pods when they are replaced. The forward is stopped, started and deleted with the cluster.`,
		Example: `
			# Forward local port 8080 to port 80 of the Service "web"
			kindlike forward add 8080 svc/web:80
			# Forward to the Ready pods of a Deployment
			kindlike forward add 8081 deploy/web:80
			# Forward to one pod of a StatefulSet
			kindlike forward add 5432 pod/db-0:5432
			# Forward a UDP port to a Service in another namespace
			kindlike forward add 5353/udp svc/kube-dns:53 --namespace kube-system
			# Forward any free port to a node port
			kindlike forward add 0 30080`,
	})
	c.Flags().StringVar(&options.Namespace, "namespace", "", `the target's namespace (default "default")`)
	addTimeoutFlag(c, &options.Timeout)
	c.RunE = func(c *cobra.Command, args []string) (err error) {
		if len(args) != 2 {
			return errors.New("give a local port and its target, as in 'kindlike forward add 8080 svc/web:80'")
		}
		options.HostPort, options.Protocol, err = parsePort(args[0])
		if err != nil {
			return err
		}
		target := targetSyntax.FindStringSubmatch(args[1])
		if target == nil {
			return fmt.Errorf("%q is not a target; write it like svc/web:80, deploy/web:80, pod/db-0:5432 or 30080", args[1])
		}
		options.Service, options.Workload = target[2], target[3]
		options.Port = cmp.Or(target[1], target[4])
		added, err := a.manager.AddForward(c.Context(), a.clusterName(), options)
		if err != nil {
			return err
		}
		return a.println(fmt.Sprint("127.0.0.1:", added.HostPort))
	}
	return c
}

func (a *app) forwardList() *cobra.Command {
	c := a.withName(&cobra.Command{
		Use:   "list",
		Short: "List the ports that are forwarded to a cluster",
		Example: `
			# List the forwarded ports of the cluster "dev"
			kindlike forward list --name dev`,
		Args: nameIsAFlag,
	})
	format := addOutputFlag(c, "table")
	c.RunE = func(c *cobra.Command, _ []string) error {
		forwards, err := a.manager.Forwards(c.Context(), a.clusterName())
		if err != nil {
			return err
		}
		return printList(a, format, forwards, "PORT\tTO\tSTATE", "No forwards found.", func(f cluster.Forward) string {
			to := fmt.Sprint("node port ", f.Port)
			if f.Namespace != "" {
				to = fmt.Sprintf("%s:%d in %s", cmp.Or(f.Workload, "svc/"+f.Service), f.Port, f.Namespace)
			}
			return fmt.Sprintf("%d/%s\t%s\t%s", f.HostPort, strings.ToLower(string(f.Protocol)), to, f.State)
		})
	}
	return c
}

func (a *app) forwardRemove() *cobra.Command {
	return a.withName(&cobra.Command{
		Use:   "remove PORT[/udp]...",
		Short: "Stop forwarding ports to a cluster",
		Example: `
			# Close a TCP port and a UDP port
			kindlike forward remove 8080 5353/udp`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(c *cobra.Command, args []string) (problems error) {
			for _, arg := range args {
				port, protocol, err := parsePort(strings.TrimPrefix(arg, "127.0.0.1:"))
				if err == nil {
					err = a.manager.RemoveForward(c.Context(), a.clusterName(), port, protocol)
				}
				problems = errors.Join(problems, err)
			}
			return problems
		},
	})
}
