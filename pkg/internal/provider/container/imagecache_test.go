package container

import (
	"testing"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

func TestPruneTakesOnlyAnImageCacheThatNoClusterUses(t *testing.T) {
	now := time.Now()
	for name, test := range map[string]struct {
		lastUsed       time.Time
		clusters       []string
		plain, withAll bool
	}{
		"recent":         {lastUsed: now.AddDate(0, 0, -29), withAll: true},
		"old":            {lastUsed: now.AddDate(0, 0, -31), plain: true, withAll: true},
		"old, in use":    {lastUsed: now.AddDate(0, 0, -31), clusters: []string{"dev"}},
		"of unknown age": {withAll: true},
	} {
		cache := provider.Registry{Clusters: test.clusters, Cache: &protocol.ImageCacheUsage{LastUsed: test.lastUsed}}
		if plain, all := isPrunable(cache, false, now), isPrunable(cache, true, now); plain != test.plain ||
			all != test.withAll {
			t.Errorf("%s: prune takes it: %t, and with --all: %t", name, plain, all)
		}
	}
}
