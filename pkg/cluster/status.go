package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
)

// StatusOptions say how to probe a cluster.
type StatusOptions struct {
	// Timeout is that of other calls, and defaults to [DefaultTimeout].
	// Each server has a fortieth of it to answer, and at least 7 seconds.
	Timeout time.Duration
	// Kubeconfig is the file whose credentials for the cluster are checked. The default follows kubectl's rules.
	Kubeconfig string
}

// Status is the health of a cluster.
type Status struct {
	Name string `json:"name"`
	// Healthy is set if there are no problems.
	Healthy bool `json:"healthy"`
	// Nodes has the control planes, then the workers. The State of one that has lost its machine is "missing".
	Nodes []NodeStatus `json:"nodes"`
	// Etcd is empty if etcd is external, or if no member answers.
	Etcd []EtcdMember `json:"etcd"`
	// NextExpiry is the certificate that ends first, among the running nodes' and the kubeconfig's.
	NextExpiry *Certificate `json:"nextExpiry,omitempty"`
	// Faults are those that have been injected. A partition or a pause is among the Problems too.
	Faults []Fault `json:"faults"`
	// Problems say what is wrong. Their wording is not stable.
	Problems []string `json:"problems"`
}

// NodeStatus is one node of a [Status].
type NodeStatus struct {
	Node
	// Version is the kubelet's, and is empty while the API does not answer.
	Version string `json:"version"`
	// Ready is set if the Node is Ready, and its kubelet answers now.
	Ready bool `json:"ready"`
}

// EtcdMember is one member of etcd.
type EtcdMember struct {
	// ID is in hexadecimal, as etcdctl has it.
	ID string `json:"id"`
	// Node is empty for a member that is on none of the cluster's nodes.
	Node    string `json:"node"`
	PeerURL string `json:"peerURL"`
	Healthy bool   `json:"healthy"`
	Leader  bool   `json:"leader"`
	// Learner is set on a member that is still joining.
	Learner bool `json:"learner"`
}

// Status probes a cluster. That it is unhealthy is no error.
func (m *Manager) Status(ctx context.Context, name string, options StatusOptions) (*Status, error) {
	var status *Status
	err := m.with(ctx, call{name: name, timeout: options.Timeout}, func(cluster *lifecycle.Cluster) error {
		// Servers that do not answer are findings, so a short timeout must leave each its turn.
		limit := max(cluster.Timeout, 10*cluster.ProbeTimeout())
		silent := fmt.Errorf("the nodes have not answered in %v; check their engine or hosts", limit)
		ctx, cancel := context.WithTimeoutCause(ctx, limit, silent)
		defer cancel()
		observed, err := cluster.Status(ctx, options.Kubeconfig)
		if err == nil {
			status = statusOf(observed)
		}
		return withCause(ctx, err)
	})
	return status, err
}

func statusOf(observed lifecycle.Status) *Status {
	status := &Status{
		Name: observed.Name, Healthy: len(observed.Problems) == 0, Faults: describeFaults(observed.Faults),
		Problems: append([]string{}, observed.Problems...), Nodes: []NodeStatus{}, Etcd: []EtcdMember{},
		NextExpiry: certificateOf(observed.NextExpiry),
	}
	for _, n := range observed.Nodes {
		described := NodeStatus{Node: nodeOf(observed.Name, n.Machine), Ready: slices.Contains(observed.Ready, n.Name())}
		if n.Object != nil {
			described.Version = n.Object.Status.NodeInfo.KubeletVersion
		}
		status.Nodes = append(status.Nodes, described)
	}
	for _, member := range observed.Etcd {
		status.Etcd = append(status.Etcd, EtcdMember{
			ID: fmt.Sprintf("%x", member.ID), Node: member.Node, PeerURL: member.PeerURL,
			Healthy: member.Problem == nil, Leader: member.Leader, Learner: member.Learner,
		})
	}
	return status
}
