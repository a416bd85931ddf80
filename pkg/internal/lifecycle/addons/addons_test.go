package addons

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

func TestEachAddonHasItsStep(t *testing.T) {
	full := &config.Cluster{RegistryPort: 5001, LoadBalancer: true, Images: []string{"a"}, Manifests: []string{"m.yaml"}}
	var in Installer
	for name, test := range map[string]struct {
		plan *steps.Plan
		// want has each step's title, and how many it follows.
		want []string
	}{
		"none": {plan: in.Plan(&config.Cluster{}, nil, nil)},
		"all": {in.Plan(full, nil, nil), []string{
			"Connecting the registry localhost:5001 0", "Starting the Service load balancer 0", "Loading images 0",
		}},
		"manifests":    {in.PlanManifests(full, nil), []string{"Applying manifests 0"}},
		"no manifests": {plan: in.PlanManifests(&config.Cluster{}, nil)},
		"new nodes":    {in.PlanForNewNodes(full, []string{"w1"}), []string{"Loading images 0"}},
		"no new nodes": {plan: in.PlanForNewNodes(full, nil)},
	} {
		var got []string
		for _, step := range test.plan.All() {
			got = append(got, fmt.Sprintf("%s %d", step.Title, len(step.After)))
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestAnAddonThatTheProviderLacksIsRefusedByItsField(t *testing.T) {
	in := Installer{Provider: struct{ provider.Provider }{}}
	for field, settings := range map[string]*config.Cluster{
		"registryPort": {Provider: "bare", RegistryPort: 5001},
		"loadBalancer": {Provider: "bare", LoadBalancer: true},
	} {
		err := in.CheckSupported(settings)
		if !strings.HasPrefix(fmt.Sprint(err), field+": the provider bare does not support it") {
			t.Errorf("%s: got %v", field, err)
		}
	}
}
