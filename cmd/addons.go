package cmd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

// addonsFlag is --addon, which may be repeated, and takes lists.
type addonsFlag []config.Addon

func addAddonFlag(c *cobra.Command, addons *[]config.Addon, verb string) {
	c.Flags().Var((*addonsFlag)(addons), "addon",
		verb+" an add-on: metrics (metrics-server) or ingress (Traefik and the Gateway API); repeatable")
	var choices []string
	for _, addon := range config.Addons() {
		choices = append(choices, string(addon))
	}
	// The flag has just been added.
	_ = c.RegisterFlagCompletionFunc("addon", cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

func (*addonsFlag) Type() string { return "NAME" }

func (f *addonsFlag) String() string { return strings.Trim(fmt.Sprint([]config.Addon(*f)), "[]") }

func (f *addonsFlag) Set(text string) error {
	for name := range strings.SplitSeq(text, ",") {
		addon := config.Addon(strings.ToLower(name))
		if !slices.Contains(config.Addons(), addon) {
			return fmt.Errorf("%q is not an add-on; choose %s or %s", name, config.Ingress, config.Metrics)
		}
		*f = withAddons(*f, addon)
	}
	return nil
}

// withAddons appends those that a list lacks.
func withAddons(list []config.Addon, more ...config.Addon) []config.Addon {
	for _, addon := range more {
		isSame := func(have config.Addon) bool { return strings.EqualFold(string(have), string(addon)) }
		if !slices.ContainsFunc(list, isSame) {
			list = append(list, addon)
		}
	}
	return list
}

// noteAddons is for an apply to a cluster that was there.
func (a *app) noteAddons(changes cluster.Changes, addresses []cluster.Address) {
	for _, addon := range changes.RemovedAddons {
		a.display.Notef("Removed the add-on %s.", addon)
	}
	if slices.Contains(changes.RemovedAddons, config.Ingress) {
		a.display.Notef("The Gateway API's CustomResourceDefinitions stay, and so do your Gateways and routes.")
	}
	for _, addon := range changes.AddedAddons {
		a.display.Notef("Installed the add-on %s.", addon)
	}
	for _, each := range addresses {
		if each.Kind == cluster.IngressAddress && slices.Contains(changes.AddedAddons, config.Ingress) {
			a.display.Notef("  Ingress: %s", each.Address)
		}
	}
}
