package cmd

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) status() *cobra.Command {
	var options cluster.StatusOptions
	c := a.withName(&cobra.Command{
		Use:   "status",
		Short: "Show the health of a cluster's nodes, etcd members and certificates",
		Long:  "The exit status is 0 only if the cluster is healthy.",
		Example: `
			# Check the cluster "dev"
			kindlike status --name dev`,
		Args: nameIsAFlag,
	})
	format := addOutputFlag(c, "table")
	addKubeconfigFlag(c, &options.Kubeconfig)
	c.Flags().Lookup("kubeconfig").Usage = "the kubeconfig file to check (default $KUBECONFIG or ~/.kube/config)"
	addTimeoutFlag(c, &options.Timeout)
	c.Flags().Lookup("timeout").Usage = "each server gets 1/40 of this time to answer, and at least 7s"
	c.RunE = func(c *cobra.Command, _ []string) error {
		status, err := a.manager.Status(c.Context(), a.clusterName(), options)
		if err != nil {
			return err
		}
		if format.chosen == jsonFormat {
			err = a.printJSON(status)
		} else {
			err = a.printRows("NODE\tROLE\tADDRESS\tSTATE\tVERSION\tREADY", "", statusRows(status))
		}
		if err == nil && !status.Healthy {
			return errAlreadyExplained
		}
		return err
	}
	return c
}

func statusRows(status *cluster.Status) (rows []string) {
	for _, n := range status.Nodes {
		address, version := cmp.Or(n.Address, "-"), cmp.Or(n.Version, "-")
		rows = append(rows, columns(n.Name, n.Role, address, n.State, version, yesOrNo(n.Ready)))
	}
	if len(status.Etcd) > 0 {
		rows = append(rows, "\nETCD MEMBER\tID\tROLE\tHEALTHY")
	}
	for _, member := range status.Etcd {
		role := "voter"
		if member.Leader {
			role = "leader"
		} else if member.Learner {
			role = "learner"
		}
		rows = append(rows, columns(cmp.Or(member.Node, member.PeerURL), member.ID, role, yesOrNo(member.Healthy)))
	}
	rows = append(rows, faultRows(status.Faults)...)
	if status.NextExpiry != nil {
		rows = append(rows, "\n"+describeExpiry(status.NextExpiry))
	}
	verdict := "not healthy:"
	if status.Healthy {
		verdict = "healthy."
	}
	rows = append(rows, fmt.Sprintf("\nCluster %q is %s", status.Name, verdict))
	for _, problem := range status.Problems {
		rows = append(rows, "  - "+problem)
	}
	return rows
}

func yesOrNo(holds bool) string {
	if holds {
		return "yes"
	}
	return "no"
}
