package record

import (
	"maps"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
)

// Addon is listed from before the first of its objects is created, until the last has been deleted.
type Addon struct {
	// Image stays as it was installed, whichever version a later kindlike would take.
	Image string `json:"image"`
	// Source is where it came from.
	Source string `json:"source"`
}

// KeptAddons are those that are listed, and that are not being removed.
func (r Record) KeptAddons() []config.Addon {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.Addons)), func(name config.Addon) bool {
		return !r.Config.HasAddon(name)
	})
}
