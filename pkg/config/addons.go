package config

import (
	"fmt"
	"slices"
)

// Addon is a program that kindlike installs in a cluster.
type Addon string

// The add-ons.
const (
	// Ingress is Traefik, with the Gateway API's CustomResourceDefinitions.
	Ingress Addon = "ingress"
	// Metrics is metrics-server.
	Metrics Addon = "metrics"
)

// Addons returns all the add-ons.
func Addons() []Addon { return []Addon{Ingress, Metrics} }

// HasAddon reports whether the config asks for an add-on.
func (c *Cluster) HasAddon(addon Addon) bool { return slices.Contains(c.Addons, addon) }

func canonicalAddons(given []Addon) []Addon {
	addons := slices.Clone(given)
	for i := range addons {
		addons[i] = canonical(addons[i], Addons()...)
	}
	return addons
}

func (c *Cluster) validateAddons(p *problems) {
	for i, addon := range c.Addons {
		field := fmt.Sprintf("addons[%d]", i)
		if !slices.Contains(Addons(), addon) {
			p.add(field, "%q is not an add-on; write %s or %s, or install it with 'manifests'", addon, Ingress, Metrics)
		} else if slices.Index(c.Addons, addon) < i {
			p.add(field, "%s is listed twice; remove one", addon)
		}
	}
}
