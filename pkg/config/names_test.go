package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
)

func TestNodesWithoutANameTakeTheFirstFreeOne(t *testing.T) {
	desired := config.Cluster{Name: "c", Nodes: []config.Node{
		{}, {Role: config.Worker}, {Role: config.Worker, Name: "db"}, {Role: config.Worker},
		{Role: config.Worker, Name: "c-worker2"},
	}}
	got := strings.Join(desired.WithDefaults().NodeNames(), " ")
	if got != "c-control-plane c-worker db c-worker3 c-worker2" {
		t.Error(got)
	}
}

func TestBadNodeNames(t *testing.T) {
	desired := config.Cluster{Nodes: []config.Node{{Name: "db"}, {Name: "db"}, {Name: "Big"}}}
	got := fmt.Sprint(desired.Validate())
	if !strings.Contains(got, `nodes[1].name: "db" is the name of nodes[0]`) ||
		!strings.Contains(got, `nodes[2].name: "Big" is not a valid node name`) {
		t.Error(got)
	}
}
