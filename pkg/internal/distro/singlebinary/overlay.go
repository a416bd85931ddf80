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

// Overlay returns the user's distroConfig. It refuses the keys in owned, which have dots between their parts, each with its reason.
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
			problems = errors.Join(problems, fmt.Errorf("%s: cannot be set: %s; remove it", settings.Locate("distroConfig."+key), owned[key]))
		}
	}
	return documents[0], problems
}
