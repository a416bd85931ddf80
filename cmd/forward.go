package cmd

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// targetSyntax is a node port, or a Service and perhaps its port.
var targetSyntax = regexp.MustCompile(`^(?:(\d+)|(?:svc/|service/)?([a-z0-9-]+)(?::([a-z0-9-]+))?)$`)

func (a *app) forwardAdd() *cobra.Command {
	var options cluster.ForwardOptions
	c := &cobra.Command{
		Use:   "add PORT[/udp] svc/NAME[:PORT]|NODEPORT",
		Short: "Open a port on 127.0.0.1 that leads to a Service or a node port, and print its address",
		Long: "Open a port on 127.0.0.1 that leads to a Service or a node port, and print its address. PORT 0 takes a free one.\n\n" +
			"It needs no process of yours, outlasts the Service's pods, and stops, starts and goes with the cluster.",
		Example: "  kindlike forward add 8080 svc/web:80\n  kindlike forward add 5353/udp svc/kube-dns:53 --namespace kube-system\n  kindlike forward add 0 30080",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("give the host's port and where it leads, as in 'kindlike forward add 8080 svc/web:80'")
			}
			return nil
		},
	}
	name := a.addNameFlag(c)
	c.Flags().StringVar(&options.Namespace, "namespace", "", `the Service's namespace (default "default")`)
	addTimeoutFlag(c, &options.Timeout)
	c.RunE = func(c *cobra.Command, args []string) (err error) {
		if options.HostPort, options.Protocol, err = parsePort(args[0]); err != nil {
			return err
		}
		target := targetSyntax.FindStringSubmatch(args[1])
		if target == nil {
			return fmt.Errorf("%q is neither a Service nor a node port; write it like svc/web:80, or 30080", args[1])
		}
		options.Service, options.Port = target[2], target[1]+target[3]
		added, err := a.manager.AddForward(c.Context(), name.value(), options)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(a.stdout, "127.0.0.1:%d\n", added.HostPort)
		return err
	}
	return c
}

func (a *app) forwardList() *cobra.Command {
	c := &cobra.Command{Use: "list", Short: "List a cluster's forwards", Args: nameIsAFlag}
	name, format := a.addNameFlag(c), addOutputFlag(c, "table")
	c.RunE = func(c *cobra.Command, _ []string) error {
		forwards, err := a.manager.Forwards(c.Context(), name.value())
		if err != nil {
			return err
		}
		return printTable(a, format, forwards, "PORT\tTO\tSTATE", "No forwards found.", func(f cluster.Forward) string {
			to := fmt.Sprint("node port ", f.Port)
			if f.Service != "" {
				to = fmt.Sprintf("svc/%s:%d in %s", f.Service, f.Port, f.Namespace)
			}
			return fmt.Sprintf("%d/%s\t%s\t%s", f.HostPort, strings.ToLower(string(f.Protocol)), to, f.State)
		})
	}
	return c
}

func (a *app) forwardRemove() *cobra.Command {
	c := &cobra.Command{Use: "remove PORT[/udp]...", Short: "Close forwarded ports", Args: cobra.MinimumNArgs(1)}
	name := a.addNameFlag(c)
	c.RunE = func(c *cobra.Command, args []string) (problems error) {
		for _, arg := range args {
			port, protocol, err := parsePort(strings.TrimPrefix(arg, "127.0.0.1:"))
			if err == nil {
				err = a.manager.RemoveForward(c.Context(), name.value(), port, protocol)
			}
			problems = errors.Join(problems, err)
		}
		return problems
	}
	return c
}
