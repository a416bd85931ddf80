package observe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/node/kubelet"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// Probe adds what the API and etcd say to what the records say. That they do not answer is a finding, not an error.
func (o *Observer) Probe(ctx context.Context, c *Cluster) error {
	var probes sync.WaitGroup
	defer probes.Wait()
	probes.Go(func() { o.ProbeKubelets(ctx, c.Nodes) })
	c.APIProblem = o.Connect(ctx, c)
	if c.APIProblem != nil {
		return context.Cause(ctx)
	}
	connected := c.Select(func(n *Node) bool { return n.API != nil })
	probes.Go(func() { o.probeAPI(ctx, c, connected) })
	if !c.Record.ExternalEtcd {
		probes.Go(func() { o.probeEtcd(ctx, c, connected) })
	}
	probes.Wait()
	return context.Cause(ctx)
}

// Connect gives each running control plane its clients, with the keys from the first that has them.
func (o *Observer) Connect(ctx context.Context, c *Cluster) error {
	running := c.Select(func(n *Node) bool { return n.ControlPlane() && n.Running && n.Joined() })
	if len(running) == 0 {
		err := errors.New("no control plane is running")
		for _, n := range c.Select((*Node).ControlPlane) {
			err = errors.Join(err, n.Problem)
		}
		return err
	}
	var err error
	for i := 0; o.PKI == nil; i++ {
		if i == len(running) {
			return err
		}
		err = o.Within(ctx, func(ctx context.Context) error { return o.loadPKI(ctx, running[i]) })
	}
	return o.Attach(running...)
}

func (o *Observer) loadPKI(ctx context.Context, from *Node) error {
	keys, err := o.Driver.LoadPKI(ctx, from)
	if err == nil {
		o.PKI = keys
	}
	return err
}

// Attach gives control planes clients for their own servers. They connect on first use.
func (o *Observer) Attach(controlPlanes ...*Node) (err error) {
	for _, n := range controlPlanes {
		n.Disconnect()
		n.API, err = o.PKI.API(n.Node, "localhost:"+strconv.Itoa(o.Driver.Requirements().APIPort))
		if err != nil {
			return err
		}
		n.Etcd, err = o.PKI.Etcd(n.Node, etcd.Local)
		if err != nil {
			return err
		}
	}
	return nil
}

// Disconnect ends the connections to a control plane.
func (n *Node) Disconnect() {
	if n.API != nil {
		n.API.Close()
	}
	if n.Etcd != nil {
		n.Etcd.Close()
	}
}

// Within gives a request the probe timeout.
func (o *Observer) Within(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, o.ProbeTimeout, fmt.Errorf("no answer in %v", o.ProbeTimeout))
	defer cancel()
	return request(ctx)
}

// ProbeKubelets sets Fault by asking the machines themselves,
// since a Node stays Ready for most of a minute after its kubelet has stopped.
func (o *Observer) ProbeKubelets(ctx context.Context, nodes []*Node) {
	// One that does not answer is taken to work, which is the more careful guess for a drain.
	_ = parallel.Each(nodes, func(n *Node) error {
		if !n.Up() {
			return nil
		}
		return o.Within(ctx, func(ctx context.Context) (err error) {
			n.Fault, err = kubelet.On(n.Node, o.Driver.Requirements(), n.Role).Check(ctx)
			return err
		})
	})
}

func (o *Observer) probeAPI(ctx context.Context, c *Cluster, connected []*Node) {
	for i, problem := range parallel.Map(connected, func(n *Node) error { return o.Within(ctx, n.API.CheckReady) }) {
		connected[i].APIProblem = problem
	}
	serving := c.Select((*Node).Serving)
	if len(serving) == 0 {
		c.APIProblem = fmt.Errorf("on %s, %w", connected[0].Name(), connected[0].APIProblem)
		return
	}
	// A server that has just been cut off still calls itself ready.
	asked := serving[max(0, slices.IndexFunc(serving, func(n *Node) bool { return !n.Disrupted }))]
	c.APIProblem = o.Within(ctx, func(ctx context.Context) error {
		list, err := asked.API.Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, object := range list.Items {
			if owners := c.Select(func(n *Node) bool { return n.Recorded.KubernetesName == object.Name }); len(owners) > 0 {
				owners[0].Object = &object
			} else {
				c.Foreign = append(c.Foreign, object.Name)
			}
		}
		return nil
	})
}

// etcdView is what one control plane's member says.
type etcdView struct {
	node    *Node
	members []etcd.Member
	health  etcd.Health
}

func (o *Observer) probeEtcd(ctx context.Context, c *Cluster, connected []*Node) {
	views := parallel.Map(connected, func(n *Node) etcdView {
		view := etcdView{node: n}
		_ = o.Within(ctx, func(ctx context.Context) error {
			view.members, _ = n.Etcd.Members(ctx) // Its health tells what is wrong.
			view.health = n.Etcd.Health(ctx)
			return nil
		})
		return view
	})
	// A member with no quorum may have missed a change, so its list is the last resort.
	witness := slices.IndexFunc(views, func(v etcdView) bool { return v.health.Problem == nil })
	if witness < 0 {
		witness = max(0, slices.IndexFunc(views, func(v etcdView) bool { return v.members != nil }))
	}
	c.Etcd = parallel.Map(views[witness].members, func(member etcd.Member) EtcdMember {
		probed := EtcdMember{Member: member}
		hosts := c.Select(func(n *Node) bool { return n.Addresses.Has(member.Address()) })
		if len(hosts) > 0 {
			probed.Node = hosts[0].Name()
		}
		switch own := slices.IndexFunc(views, func(v etcdView) bool { return v.node.Name() == probed.Node }); {
		case own >= 0:
			probed.Health = views[own].health
		case len(hosts) > 0 && !hosts[0].Running:
			probed.Problem = errors.New("its machine is not running")
		case strings.HasPrefix(member.ClientAddress, "127."):
			probed.Problem = errors.New("it answers only on its own machine, which cannot be reached")
		case member.ClientAddress == "":
			probed.Problem = errors.New("it has never started")
		default:
			probed.Health = o.probeRemoteMember(ctx, views[witness].node, member)
		}
		return probed
	})
	slices.SortFunc(c.Etcd, func(a, b EtcdMember) int { return strings.Compare(a.Node, b.Node) })
}

func (o *Observer) probeRemoteMember(ctx context.Context, via *Node, member etcd.Member) (health etcd.Health) {
	health.Problem = o.Within(ctx, func(ctx context.Context) error {
		client, err := o.PKI.Etcd(via.Node, member.ClientAddress)
		if err != nil {
			return err
		}
		defer client.Close()
		health = client.Health(ctx)
		return health.Problem
	})
	return health
}
