package singlebinary

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
)

// Overlay returns the user's distroConfig. owned has the dotted keys that it refuses, each with the reason.
func Overlay(settings *config.Cluster, owned map[string]string) (overlay patch.Object, problems error) {
	documents, err := patch.ParseMerges(string(settings.DistroConfig))
	if err != nil || len(documents) == 0 {
		return patch.Object{}, err
	}
	for _, key := range slices.Sorted(maps.Keys(owned)) {
		path := strings.Split(key, ".")
		parent := documents[0]
		if len(path) > 1 {
			parent, _ = patch.Get(parent, path[:len(path)-1]...).(patch.Object)
		}
		if _, set := parent[path[len(path)-1]]; set {
			place := settings.Locate("distroConfig." + key)
			problems = errors.Join(problems, fmt.Errorf("%s: cannot be set: %s; remove it", place, owned[key]))
		}
	}
	return documents[0], problems
}
