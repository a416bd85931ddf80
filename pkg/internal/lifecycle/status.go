package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
)

// Status is a cluster as it was found, and what is wrong with it.
type Status struct {
	*observe.Cluster
	// Ready names the nodes that are Ready, and whose kubelet says so itself.
	Ready    []string
	Problems []string
}

// Status takes no lock, and changes nothing.
func (o *Operation) Status(ctx context.Context) (Status, error) {
	if _, err := o.Observe(ctx); err != nil {
		return Status{}, err
	}
	status := Status{Cluster: o.observed}
	if err := planner.CheckManageable(o.observed); err != nil {
		status.Problems = []string{err.Error()}
		return status, nil
	}
	if status.Problems = o.observed.Problems(); o.observed.APIProblem != nil {
		return status, nil
	}

	api, nodes := o.via().API, o.observed.Select(func(n *observe.Node) bool { return n.Running && n.Object != nil })
	findings := make([]error, len(nodes)+2)
	var probes sync.WaitGroup
	probe := func(i int, ask func(context.Context) error) {
		probes.Go(func() { findings[i] = o.observer.Within(ctx, ask) })
	}
	for i, n := range nodes {
		probe(i, func(ctx context.Context) error {
			err := kube.CheckReady(n.Object)
			if err == nil {
				err = api.CheckKubelet(ctx, n.Recorded.KubernetesName)
			}
			if err != nil {
				return fmt.Errorf("on %s, %w", n.Name(), err)
			}
			return nil
		})
	}
	probe(len(nodes), func(ctx context.Context) error { return o.checkLeaders(ctx, api, false) })
	probes.Go(func() { findings[len(nodes)+1] = o.checkPodNetwork(ctx, nodes) })
	probes.Wait()
	for i, finding := range findings {
		if finding != nil {
			status.Problems = slices.Concat(status.Problems, lines(finding))
		} else if i < len(nodes) {
			status.Ready = append(status.Ready, nodes[i].Name())
		}
	}
	return status, context.Cause(ctx)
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

// checkPodNetwork passes for a cluster that is not meant to have one, or no DNS.
func (o *Operation) checkPodNetwork(ctx context.Context, nodes []*observe.Node) error {
	design, err := o.design(o.recorded(), nil, o.observed.Infrastructure.Endpoint)
	if err != nil {
		return err
	}
	via, expected := o.via(), design.Rendered().Expected
	outdated := slices.DeleteFunc(o.working(), func(n *observe.Node) bool { return !hasEarlierAgent(n) })
	if expected.Probed && len(outdated) > 0 {
		problem := fmt.Errorf("an earlier pod network, which other machines can reach and which cannot be checked, is on %s; "+
			"'kindlike start cluster --name %s' updates it", strings.Join(observe.Names(outdated), ", "), o.Cluster)
		// Only beside the current one may it not work.
		if len(outdated) < len(o.working()) {
			return problem
		}
		o.Report.Notef("Warning: %v", problem)
		expected.Probed = false
	}
	err = o.observer.Within(ctx, func(ctx context.Context) (err error) {
		expected, err = expected.Revise(ctx, via.API, nil)
		if err != nil || expected.Probed || expected.Caveat() != "" {
			return err
		}
		return readiness.CheckDNS(ctx, via.API, via, expected)
	})
	if err != nil {
		return fmt.Errorf("cluster DNS does not answer: %w", err)
	}
	if prober := o.prober(via.API, expected, nil); prober != nil {
		// A node that is not Ready is a problem already.
		return prober.CheckAll(ctx, targets(slices.DeleteFunc(slices.Clone(nodes), func(n *observe.Node) bool { return !n.Ready() })))
	}
	return nil
}
