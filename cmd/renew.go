package cmd

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) renewCerts() *cobra.Command {
	var options cluster.RenewOptions
	c := a.withName(&cobra.Command{
		Use:   "certs",
		Short: "Renew a cluster's certificates, and refresh the kubeconfig",
		Long: `Every certificate but the CAs is renewed, including those that have expired. The components that use
			them restart, one node at a time. Nodes that run also do this by themselves, well before the end.`,
		Example: `
			# Renew the certificates of the cluster "lab"
			kindlike renew certs --name lab`,
		Args: nameIsAFlag,
	})
	addKubeconfigFlag(c, &options.Kubeconfig)
	addNodeTimeoutFlag(c, &options.Timeout)
	a.addTimingsFlag(c)
	c.RunE = func(c *cobra.Command, _ []string) error {
		began := beginChange()
		renewal, err := a.manager.RenewCertificates(c.Context(), a.clusterName(), options)
		if err != nil {
			return err
		}
		a.noteDone(began, "Renewed", "the certificates")
		a.noteNodes("Refreshed the credentials in", renewal.Kubeconfigs)
		if len(renewal.Kubeconfigs) == 0 {
			a.display.Notef("No kubeconfig was changed. To get the new credentials, "+
				"run 'kindlike export kubeconfig --name %s'.", a.clusterName())
		}
		if renewal.NextExpiry != nil {
			a.display.Notef("%s", describeExpiry(renewal.NextExpiry))
		}
		return nil
	}
	return c
}

func describeExpiry(c *cluster.Certificate) string {
	place := strings.TrimSuffix(c.Path+" on "+c.Node, " on ")
	return fmt.Sprintf("Next certificate expiry: %s (%s).", c.NotAfter.UTC().Format(time.DateOnly), place)
}
