package container

import (
	"context"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// recordedSettings returns the settings of these containers' clusters, running or not, by their names.
func recordedSettings(ctx context.Context, containers []*machine) map[string]*config.Cluster {
	records := parallel.Map(containers, func(m *machine) (own record.Record) {
		if m.role == controlPlaneRole {
			own, _ = record.Read(ctx, m) // kind's clusters have none.
		}
		return own
	})
	settings, generations := map[string]*config.Cluster{}, map[string]int{}
	for i, m := range containers {
		if records[i].Generation > generations[m.cluster] {
			settings[m.cluster], generations[m.cluster] = records[i].Config, records[i].Generation
		}
	}
	return settings
}
