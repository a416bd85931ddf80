package cmd

import (
	"errors"
	"slices"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
)

func TestTheAddonFlagAddsWhatTheFileLacks(t *testing.T) {
	var flags environmentFlags
	given := (*addonsFlag)(&flags.addons)
	desired := &config.Cluster{Addons: []config.Addon{"Metrics"}}
	if err := errors.Join(given.Set("metrics,Ingress"), given.Set("ingress"), flags.applyTo(desired)); err != nil {
		t.Fatal(err)
	}
	if got := desired.WithDefaults().Addons; !slices.Equal(got, []config.Addon{config.Metrics, config.Ingress}) {
		t.Errorf("got %q", got)
	}
}

func TestAnUnknownAddonIsRefused(t *testing.T) {
	inEmptyHome(t)
	expectCreateRefused(t, "", "--addon metrics,dashboard", `"dashboard" is not an add-on; choose ingress or metrics`)
}
