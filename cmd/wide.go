package cmd

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kindlike/kindlike/pkg/cluster"
)

const (
	clusterHeading = "NAME\tPROVIDER\tDISTRIBUTION\tVERSION\tNODES\tSTATE\tAGE"
	nodeHeading    = "NAME\tCLUSTER\tROLE\tPROVIDER\tDISTRIBUTION\tVERSION\tSTATE\tADDRESS\tAGE"
)

type wideRows func(cluster.Info, cluster.Details) []string

// printWide describes all clusters at once. A cluster that cannot be described keeps its rows, and gets a warning.
func (a *app) printWide(ctx context.Context, clusters []cluster.Info, heading, none string, rowsOf wideRows) error {
	var (
		terminal   sync.Mutex
		describing sync.WaitGroup
	)
	rows := make([][]string, len(clusters))
	for i, info := range clusters {
		describing.Go(func() {
			manager, done := takeTurn(*a.manager, &terminal)
			details, err := manager.Describe(ctx, info.Name)
			done()
			if err != nil && ctx.Err() == nil {
				a.display.Notef("Warning: cannot describe cluster %q: %v", info.Name, err)
			}
			rows[i] = rowsOf(info, details)
		})
	}
	describing.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return a.printRows(heading, none, slices.Concat(rows...))
}

func clusterRows(info cluster.Info, details cluster.Details) []string {
	return []string{wideRow(info.Name, string(info.Provider), string(details.Distro), details.KubernetesVersion,
		strconv.Itoa(len(info.Nodes)), details.State, age(details.Created))}
}

func nodeRows(info cluster.Info, details cluster.Details) (rows []string) {
	byName := map[string]cluster.NodeDetails{}
	for _, node := range details.Nodes {
		byName[node.Name] = node
	}
	for _, listed := range info.Nodes {
		node := byName[listed.Name]
		distro := string(details.Distro)
		if !runsKubernetes(listed) {
			distro = "<none>"
			node.KubernetesVersion = "<none>"
		}
		state := cmp.Or(node.State, listed.State)
		if state == "unknown" {
			state = ""
		}
		rows = append(rows, wideRow(listed.Name, info.Name, listed.Role, string(info.Provider), distro,
			node.KubernetesVersion, state, cmp.Or(node.Address, listed.Address), age(node.Created)))
	}
	return rows
}

func wideRow(cells ...string) string {
	for i := range cells {
		cells[i] = cmp.Or(cells[i], "<unknown>")
	}
	return columns(cells...)
}

func age(created time.Time) string {
	if created.IsZero() {
		return ""
	}
	// The clock of an engine in a VM, or of a host, may be ahead of ours.
	return duration.HumanDuration(max(time.Since(created), 0))
}
