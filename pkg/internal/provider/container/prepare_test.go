package container

import (
	"slices"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

func TestANodeThatJoinsGetsTheClustersImageWhateverAMinorNowMeans(t *testing.T) {
	c := &clusterProvider{Options: provider.Options{Software: nodeimage.Request{KubernetesVersion: "1.37"}}}
	request := provider.Request{
		Config: &config.Cluster{Nodes: []config.Node{{}, {Image: "named"}}}, New: []int{0, 1},
		Joining: true, Infrastructure: provider.Infrastructure{Machines: []provider.Machine{{Image: "the cluster's"}}},
	}
	if got := c.imageNames(request); !slices.Equal(got, []string{"the cluster's", "named"}) {
		t.Errorf("got %q", got)
	}
}
