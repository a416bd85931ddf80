package lifecycle

import (
	"context"
	"fmt"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// Status is a cluster as it was observed, and what is wrong with it.
type Status struct {
	*observe.Cluster
	// Ready names the nodes that are Ready, and whose kubelet says so itself.
	Ready    []string
	Problems []string
	Faults   []protocol.Fault
	// NextExpiry is the certificate that ends first, if any could be read.
	NextExpiry *Certificate

	// untimed names the nodes that do not renew their certificates.
	untimed []string
}

// health probes a cluster whose API works.
type health struct {
	*Cluster
	api *kube.Client
	// nodes run, and have a Node object.
	nodes []*observe.Node
}

// Status takes no lock, and changes nothing. It checks the credentials in a kubeconfig file, or with "", in those
// that kubectl reads.
func (c *Cluster) Status(ctx context.Context, kubeconfig string) (Status, error) {
	if err := inOrder(ctx, c.observe, c.checkExists); err != nil {
		return Status{}, err
	}
	if err := c.checkManageable(ctx); err != nil {
		return Status{Cluster: c.observed, Problems: []string{err.Error()}}, nil
	}
	status := c.probeHealth(ctx, c.observed.Nodes)
	if len(status.untimed) > 0 {
		c.Report.Notef("Warning: the certificates of %s do not renew by themselves, since an earlier kindlike made "+
			"those nodes; 'kindlike start cluster --name %s' sets that up", strings.Join(status.untimed, ", "), c.Name)
	}
	c.checkCredentials(ctx, kubeconfig, &status)
	return status, context.Cause(ctx)
}

// probeHealth is for a cluster that has been observed. It passes over the other nodes.
func (c *Cluster) probeHealth(ctx context.Context, nodes []*observe.Node) Status {
	status := Status{Cluster: c.observed, Problems: c.observed.ProblemsWith(nodes)}
	if unfinished := planner.UnfinishedUpgrade(c.observed); unfinished != "" {
		status.Problems = append(status.Problems, unfinished)
	}
	c.addFaults(&status)
	c.checkCertificates(ctx, nodes, &status)
	if c.observed.APIProblem != nil {
		return status
	}
	h := health{c, c.via().API, filter(nodes, func(n *observe.Node) bool { return n.Running && n.Object != nil })}
	var probes []phase
	for _, n := range h.nodes {
		probes = append(probes, func(ctx context.Context) error { return h.checkNode(ctx, n) })
	}
	probes = append(probes, h.checkLeaders, h.checkPodNetwork, h.noteUntrustedPulls)
	for i, finding := range parallel.Map(probes, func(probe phase) error { return probe(ctx) }) {
		if finding != nil && i < len(h.nodes) && h.nodes[i].Disrupted {
			continue
		}
		if finding != nil {
			status.Problems = append(status.Problems, lines(finding)...)
		} else if i < len(h.nodes) {
			status.Ready = append(status.Ready, h.nodes[i].Name())
		}
	}
	return status
}

// lines takes joined errors apart.
func lines(err error) (texts []string) {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return []string{err.Error()}
	}
	for _, each := range joined.Unwrap() {
		texts = append(texts, lines(each)...)
	}
	return texts
}

func (h health) checkNode(ctx context.Context, n *observe.Node) error {
	err := kube.CheckReady(n.Object)
	if err == nil {
		err = h.observer.Within(ctx, func(ctx context.Context) error {
			return h.api.CheckKubelet(ctx, n.Recorded.KubernetesName)
		})
	}
	if err != nil {
		return fmt.Errorf("on %s, %w", n.Name(), err)
	}
	return nil
}

func (h health) checkLeaders(ctx context.Context) error {
	return h.observer.Within(ctx, leaders{h.Cluster, h.api}.check)
}

// checkPodNetwork passes for a cluster that is not meant to have one, or no DNS.
func (h health) checkPodNetwork(ctx context.Context) error {
	rendered, err := h.renderMembers()
	if err != nil {
		return err
	}
	expected := &rendered.Expected
	if outdated := filter(h.working(), hasEarlierAgent); expected.Probed && len(outdated) > 0 {
		problem := fmt.Errorf("an earlier pod network, which other machines can reach and which cannot be checked, "+
			"is on %s; 'kindlike start cluster --name %s' updates it", strings.Join(observe.Names(outdated), ", "), h.Name)
		// Only beside the current one may it not work.
		if len(outdated) < len(h.working()) {
			return problem
		}
		h.Report.Notef("Warning: %v", problem)
		expected.Probed = false
	}
	err = h.observer.Within(ctx, func(ctx context.Context) (err error) {
		*expected, err = expected.Revise(ctx, h.api, nil)
		if err != nil || expected.Probed || expected.Caveat() != "" {
			return err
		}
		return readiness.CheckDNS(ctx, h.api, h.via(), *expected)
	})
	if err != nil {
		return fmt.Errorf("cluster DNS does not answer: %w", err)
	}
	if prober := h.podNetwork(rendered).prober(nil); prober != nil {
		// A node that is not Ready is a problem already.
		return prober.CheckAll(ctx, targets(filter(h.nodes, (*observe.Node).Ready)))
	}
	return nil
}
