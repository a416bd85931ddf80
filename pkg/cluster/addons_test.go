package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/cluster"
)

const addonsHeader = "kind: Cluster\napiVersion: kindlike/v1alpha1\n"

func TestACreateHasStepsOnlyForTheAddonsThatItIsAskedFor(t *testing.T) {
	all := []string{
		"Loading the add-ons' images", "Installing metrics-server", "Waiting for metrics-server",
		"Installing traefik", "Publishing the ingress", "Waiting for traefik",
	}
	for addons, want := range map[string][]string{
		"[]": nil, "[Metrics]": all[:3], "[ingress]": slices.Concat(all[:1], all[3:]), "[metrics, ingress]": all,
	} {
		plan, err := planOf(t, addonsHeader+"addons: "+addons, "")
		if err != nil {
			t.Fatal(err)
		}
		unlisted := func(title string) bool {
			return !slices.ContainsFunc(plan.Steps, func(s cluster.PlannedStep) bool { return s.Title == title })
		}
		if got := slices.DeleteFunc(slices.Clone(all), unlisted); !slices.Equal(got, want) {
			t.Errorf("%s: got %q", addons, got)
		}
	}
}

func TestAddonsThatCannotWorkAreRefusedByADryRun(t *testing.T) {
	const bootstraps = `kubeadmConfigPatches: ["kind: KubeletConfiguration\nserverTLSBootstrap: true"]`
	for _, test := range []struct{ config, version, want string }{
		{"addons: [dashboard]", "", `c.yaml:3: addons[0]: "dashboard" is not an add-on; write ingress or metrics`},
		{"addons: [metrics, METRICS]", "", "addons[1]: metrics is listed twice"},
		{"addons: [ingress]", "1.30", "addons: need Kubernetes 1.31 or later, and this is 1.30"},
		{"addons: [ingress]", "1.31", "<nil>"},
		{"addons: [metrics]\n" + bootstraps, "", "a patch sets serverTLSBootstrap"},
		{"addons: [ingress]\n" + bootstraps, "", "<nil>"},
	} {
		if _, err := planOf(t, addonsHeader+test.config, test.version); !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%s: want %q, got %v", test.config, test.want, err)
		}
	}
}
