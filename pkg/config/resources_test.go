package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
)

func TestResources(t *testing.T) {
	const head = "kind: Cluster\napiVersion: kindlike/v1alpha1\nnodes:\n- {}\n- "
	for node, want := range map[string]string{
		"{role: worker, resources: {cpu: 0.5, memory: 2048Mi}}":  "{500m 2Gi} 500 2147483648",
		"{role: worker, resources: {cpu: 2000m, memory: 1.5Gi}}": "{2 1536Mi} 2000 1610612736",
		"{role: worker, resources: {cpu: 1000, memory: 1G}}":     "{1000 1G} 1000000 1000000000",
		"{role: worker, resources: {memory: 1.001Gi}}":           " 0 1074815566",
		"{role: worker, resources: {memory: 2g}}":                `c.yaml:5: nodes[1].resources.memory: "2g" is not a size`,
		"{role: worker, resources: {memory: 512m}}":              "write it like 2Gi or 512Mi",
		"{role: worker, resources: {memory: 1e999999999}}":       "is not a size",
		"{role: worker, resources: {memory: 2048}}":              "write at least 256Mi",
		"{role: worker, resources: {cpu: -1}}":                   "is not a number of cores",
		"{role: worker, resources: {cpu: 0}}":                    "write at least 500m",
		"{resources: {cpu: 500m}}":                               "of a control-plane node; write at least 1",
		"{resources: {cpu: 2}}\nprovider: ssh":                   "nodes[1].resources: is only for the provider docker",
	} {
		desired, err := config.Parse(strings.NewReader(head+node), "c.yaml")
		if err == nil {
			err = desired.Validate()
		}
		got := fmt.Sprint(err)
		if err == nil {
			// Defaults are set more than once.
			r := desired.WithDefaults().WithDefaults().Nodes[1].Resources
			got = fmt.Sprint(r, r.MilliCPU(), r.MemoryBytes())
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", node, got, want)
		}
	}
}
