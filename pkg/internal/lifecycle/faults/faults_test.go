package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// cluster keeps faults as nodes do.
type cluster struct {
	provider.Provider
	infra provider.Infrastructure
	names map[netip.Addr]string

	mu sync.Mutex
	// stored is by node and path.
	stored  map[string]map[string]protocol.Fault
	failing string
}

func newCluster(names string) *cluster {
	c := &cluster{names: map[netip.Addr]string{}, stored: map[string]map[string]protocol.Fault{}}
	c.infra.LoadBalancer = new(c.machine("lb"))
	for name := range strings.FieldsSeq(names) {
		c.infra.Machines = append(c.infra.Machines, c.machine(name))
	}
	return c
}

func (c *cluster) machine(name string) provider.Machine {
	m := provider.Machine{Node: node.Absent(name), Role: config.Worker, Running: name != "stopped"}
	if strings.HasPrefix(name, "cp") {
		m.Role = config.ControlPlane
	}
	m.Addresses.V4 = netip.AddrFrom4([4]byte{192, 0, 2, byte(len(c.names))})
	c.names[m.Addresses.V4] = name
	return m
}

func (c *cluster) Faults(_ context.Context, m provider.Machine) ([]protocol.Fault, error) {
	isOver := func(f protocol.Fault) bool { return f.IsOver(time.Now()) }
	return slices.DeleteFunc(slices.Collect(maps.Values(c.stored[m.Name()])), isOver), nil
}

func (c *cluster) EnableFaults(_ context.Context, machines []provider.Machine) error {
	time.Sleep(time.Millisecond)
	for _, m := range machines {
		if c.stored[m.Name()] == nil {
			c.stored[m.Name()] = map[string]protocol.Fault{}
		}
	}
	return nil
}

func (c *cluster) PutFaults(_ context.Context, m provider.Machine, faults []protocol.Fault) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range faults {
		c.stored[m.Name()][f.Path()] = f
		if m.Name() == c.failing && !f.Cleared {
			return errors.New("the kernel lacks it")
		}
	}
	return nil
}

func (c *cluster) read() *Set { return Read(context.Background(), c, c.infra) }

// inject takes "a b" or "a b / c".
func (c *cluster) inject(kind protocol.FaultKind, sides string) error {
	near, far, _ := strings.Cut(sides, "/")
	f := protocol.Fault{Kind: kind, Nodes: strings.Fields(near), From: strings.Fields(far)}
	_, err := c.read().Inject(context.Background(), f, 0)
	return err
}

// cuts lists whom each node cannot reach. A "!" marks a node that is disrupted.
func (c *cluster) cuts() string {
	var cuts []string
	set := c.read()
	for _, m := range c.infra.Machines {
		name, unreachable := m.Name(), []string{}
		for _, f := range set.byNode[name] {
			for _, address := range f.Unreachable {
				unreachable = append(unreachable, c.names[address])
			}
		}
		if set.Disrupts(name) {
			name += "!"
		}
		if len(unreachable) > 0 {
			cuts = append(cuts, name+":"+strings.Join(sortedSet(unreachable), ","))
		}
	}
	return strings.Join(cuts, " ")
}

func (c *cluster) list() (described []string) {
	for _, f := range c.read().List(Any) {
		described = append(described, fmt.Sprint(f.Kind, f.Nodes, f.From))
	}
	return described
}

func TestBothSidesOfAPartitionAreCutAndTheLoadBalancerLeadsNotAroundIt(t *testing.T) {
	for _, test := range []struct{ nodes, sides, want string }{
		{"cp1 w1 w2", "w1", "cp1:w1 w1!:cp1,lb,w2 w2:w1"},
		{"cp1 w1 w2", "w1 w2 w1", "cp1:w1,w2 w1!:cp1,lb w2!:cp1,lb"},
		{"cp1 w1 w2", "w1 / w2", "w1!:w2 w2:w1"},
		{"cp1 w1 w2", "w1 / cp1", "cp1:w1 w1!:cp1,lb"},
		{"cp1 w1 w2", "cp1 / w1", "cp1!:w1 w1!:cp1,lb"},
		{"cp1 w1", "cp1", "cp1!:w1 w1!:cp1,lb"},
		{"cp1 cp2 cp3", "cp1", "cp1!:cp2,cp3,lb cp2:cp1 cp3:cp1"},
		{"cp1 cp2 cp3", "cp1 cp2", "cp1!:cp3 cp2!:cp3 cp3!:cp1,cp2,lb"},
		{"cp1 cp2 cp3", "cp1 / cp2 cp3", "cp1!:cp2,cp3 cp2:cp1 cp3:cp1"},
		{"cp1 stopped w1", "w1", "cp1:w1 stopped:w1 w1!:cp1,lb,stopped"},
	} {
		c := newCluster(test.nodes)
		if err := c.inject(protocol.Partition, test.sides); err != nil || c.cuts() != test.want || len(c.list()) != 1 {
			t.Errorf("%+v: got %s, listed as %v, %v", test, c.cuts(), c.list(), err)
		}
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	for sides, want := range map[string]string{
		"w1 / w1": "on both sides", "stopped": "start node stopped", "cp1 w1": "no node is left",
	} {
		c := newCluster("cp1 w1")
		if sides == "stopped" {
			c = newCluster("cp1 stopped")
		}
		if err := c.inject(protocol.Partition, sides); !strings.Contains(fmt.Sprint(err), want) || len(c.stored) > 0 {
			t.Errorf("%s: got %v, and stored %v", sides, err, c.stored)
		}
	}
}

func TestClearingANodeEndsTheFaultsThatNameItOnAllNodes(t *testing.T) {
	g, c := NewWithT(t), newCluster("cp1 w1 w2 w3")
	g.Expect(c.inject(protocol.Delay, "w1 w2")).To(Succeed())
	g.Expect(c.inject(protocol.Delay, "w2")).To(Succeed())
	g.Expect(c.inject(protocol.Partition, "w2 / w1")).To(Succeed())
	g.Expect(c.inject(protocol.Partition, "w3")).To(Succeed())
	g.Expect(c.read().Clear(t.Context(), Naming([]string{"w1"}))).To(HaveLen(2))
	g.Expect(c.list()).To(Equal([]string{"delay[w2] []", "partition[w3] []"}))
	g.Expect(c.cuts()).To(Equal("cp1:w3 w1:w3 w2:w3 w3!:cp1,lb,w1,w2"))
}

func TestAFaultThatOneNodeRefusesIsTakenBackFromAll(t *testing.T) {
	g, c := NewWithT(t), newCluster("cp1 w1 w2")
	g.Expect(c.inject(protocol.Loss, "w1")).To(Succeed())
	c.failing = "w2"
	g.Expect(c.inject(protocol.Delay, "w1 w2")).To(MatchError("on w2, the kernel lacks it"))
	g.Expect(c.inject(protocol.Partition, "w1")).To(MatchError("on w2, the kernel lacks it"))
	g.Expect(c.list()).To(Equal([]string{"loss[w1] []"}))
}

func TestANewNodeIsOneOfTheRestUntilThePartitionEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, c := NewWithT(t), newCluster("cp1 w1")
		partition := protocol.Fault{Kind: protocol.Partition, Nodes: []string{"w1"}}
		injected, err := c.read().Inject(t.Context(), partition, time.Hour)
		g.Expect(injected, err).To(ConsistOf(HaveField("Until", time.Now().Add(time.Hour))), "enabling does not count")
		c.infra.Machines = append(c.infra.Machines, c.machine("w2"))
		g.Expect(c.read().UpdatePartitions(t.Context())).To(Succeed())
		g.Expect(c.cuts()).To(Equal("cp1:w1 w1!:cp1,lb,w2 w2:w1"))
		time.Sleep(time.Hour)
		g.Expect(c.cuts()).To(BeEmpty())
	})
}

func TestEffect(t *testing.T) {
	for want, f := range map[string]protocol.Fault{
		"delayed by 10s":          {Kind: protocol.Delay, Latency: 10 * time.Second},
		"delayed by 100ms ± 20ms": {Kind: protocol.Delay, Latency: 100 * time.Millisecond, Jitter: 20 * time.Millisecond},
		"limited to 1.5mbit":      {Kind: protocol.Rate, BitsPerSecond: 1_500_000},
		"0.5% of packets lost":    {Kind: protocol.Loss, Percent: 0.5},
	} {
		if got := Effect(f); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
