package container

import (
	"fmt"
	"strings"
	"testing"

	"github.com/docker/go-units"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

func TestANodesLimitLeavesRoomForWhatIsNoPod(t *testing.T) {
	singleBinary := node.HostRequirements{Services: map[config.Role]string{config.ControlPlane: "a", config.Worker: "b"}}
	size := config.Resources{CPU: "1500m", Memory: "2Gi"}
	const told = " [KINDLIKE_ALLOCATABLE_MILLICPU=1500 KINDLIKE_ALLOCATABLE_MEMORY=2147483648]"
	for _, test := range []struct {
		desired      config.Node
		requirements node.HostRequirements
		want         string
	}{
		{config.Node{Role: config.ControlPlane}, singleBinary, "0/0 0 0 []"},
		{config.Node{Role: config.ControlPlane, Resources: size}, node.HostRequirements{}, "150000/100000 2560 2560" + told},
		{config.Node{Role: config.Worker, Resources: size}, singleBinary, "150000/100000 2560 2560" + told},
		{config.Node{Role: config.ControlPlane, Resources: size}, singleBinary, "150000/100000 3584 3584" + told},
	} {
		var d definition
		d.limit(test.desired, test.requirements)
		h := d.host
		got := fmt.Sprintf("%d/%d %d %d %v", h.CPUQuota, h.CPUPeriod, h.Memory/units.MiB, h.MemorySwap/units.MiB, d.Env)
		if got != test.want {
			t.Errorf("%+v: got %s, want %s", test.desired, got, test.want)
		}
	}
}

func TestANodeMayNotBeLargerThanItsMachine(t *testing.T) {
	for size, want := range map[config.Resources]string{
		{CPU: "4", Memory: "7680Mi"}: "<nil>",
		{CPU: "4001m"}:               "nodes[0].resources.cpu: 4001m is more than the 4",
		{Memory: "8Gi"}:              "needs 8.5GiB with its own services, and the engine's machine has 8GiB",
	} {
		request := provider.Request{Config: &config.Cluster{Nodes: []config.Node{{Resources: size}}}, New: []int{0}}
		if got := fmt.Sprint(newMockEngine(t).cluster.checkResources(t.Context(), request)); !strings.Contains(got, want) {
			t.Errorf("%+v: got %s, want %s", size, got, want)
		}
	}
}
