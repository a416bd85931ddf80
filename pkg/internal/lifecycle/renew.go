package lifecycle

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const renewalFormat = 1

// Renewed says what a renewal has done.
type Renewed struct {
	// NextExpiry is the certificate that now ends first.
	NextExpiry *Certificate
	// Kubeconfigs are the user's files that have got the new credentials.
	Kubeconfigs []string
}

// renewal renews the certificates of some nodes.
type renewal struct {
	*Cluster
	nodes []*observe.Node
	// before has each node's certificates as they were.
	before certificates
	result Renewed
}

// RenewCertificates renews every leaf certificate, expired or not, and returns when the cluster is usable.
// It refreshes the credentials in a kubeconfig file, or with "", in all that kubectl reads.
// The timeout holds for each node.
func (c *Cluster) RenewCertificates(ctx context.Context, kubeconfig string) (Renewed, error) {
	ctx, end := c.Bound(ctx)
	defer end()
	r := &renewal{Cluster: c}
	err := inOrder(ctx,
		c.lock,
		c.observe,
		c.checkExists,
		c.checkManageable,
		c.checkUndisrupted,
		r.chooseNodes,
		c.checkConnected,
		r.read,
		r.renew,
	)
	if err != nil {
		return r.result, err
	}
	r.result.Kubeconfigs, err = c.refreshKubeconfig(ctx, kubeconfig, always)
	if err != nil {
		err = fmt.Errorf("the certificates are renewed, but not those in the kubeconfig: %w\n"+
			"Fix that, and run 'kindlike export kubeconfig --name %s'", err, c.Name)
	}
	err = errors.Join(err, r.verify(ctx))
	return r.result, err
}

// chooseNodes asks only that the machines run, since nothing else works once certificates have expired.
func (r *renewal) chooseNodes(context.Context) (problems error) {
	if err := planner.CheckQuorumPossible(r.observed); err != nil {
		return err
	}
	r.nodes = r.observed.Select((*observe.Node).Joined)
	if r.observed.EndpointDown() || !slices.ContainsFunc(r.nodes, func(n *observe.Node) bool { return n.Running }) {
		return fmt.Errorf("cluster %q is not up; run 'kindlike start cluster --name %[1]s', "+
			"which also renews the certificates that have expired", r.Name)
	}
	for _, n := range filter(r.nodes, func(n *observe.Node) bool { return !n.Running }) {
		problems = errors.Join(problems, errors.New(r.observed.ProblemOf(n)))
	}
	return problems
}

func (r *renewal) read(ctx context.Context) (err error) {
	r.before, err = r.readAllCertificates(ctx, r.nodes)
	return cmp.Or(r.checkNotExpired(r.before, isCA), err)
}

func (r *renewal) renew(ctx context.Context) error {
	rendered, err := r.renderMembers()
	if err != nil {
		return err
	}
	// No control plane may come back before a quorum has new certificates, and there is no service to keep up.
	atOnce := !slices.ContainsFunc(r.nodes, (*observe.Node).Serving)
	var plan steps.Plan
	if atOnce {
		r.planAtOnce(&plan, r.nodes)
	}
	// The quorum may not spare another control plane while one is down.
	isDown := func(n *observe.Node) bool { return n.ControlPlane() && !n.Serving() }
	rest := slices.DeleteFunc(slices.Clone(r.nodes), isDown)
	for _, n := range append(filter(r.nodes, isDown), rest...) {
		r.RestartClock()
		t := turn{r.Cluster, n, rendered}
		if !atOnce {
			t.planLeaving(&plan)
			plan.Then(t.step("Renewing the certificates of "+n.Name(), func(ctx context.Context) error {
				return r.renewOn(ctx, n)
			}))
		}
		t.planReturn(&plan)
		if err := r.run(ctx, &plan); err != nil {
			return fmt.Errorf("%w\nRun the command again to finish the renewal",
				errors.Join(err, r.undo(ctx, restoringNodes, &plan)))
		}
	}
	r.observed.APIProblem = nil
	return r.podNetwork(rendered).awaitUsable(ctx, &plan, r.nodes)
}

func (c *Cluster) planAtOnce(plan *steps.Plan, nodes []*observe.Node) {
	perNode(plan, steps.Step{Title: "Renewing certificates"}, nodes, c.renewOn)
}

var renewScript = node.ShellScript{Name: "certs-renew", Source: `exec "$1" renew-certs --force`}

// renewOn has the node do what it does by itself near the end, and issues what only a control plane could.
func (c *Cluster) renewOn(ctx context.Context, n *observe.Node) error {
	if err := c.installRenewal(ctx, n); err != nil {
		return err
	}
	if c.driver.Certificates(n.Role).KubeletIdentity {
		files, err := c.observer.PKI.KubeletIdentity(n.Recorded.KubernetesName)
		if err != nil {
			return err
		}
		if err := node.WriteFiles(ctx, n, files...); err != nil {
			return err
		}
	}
	if _, err := renewScript.Run(ctx, n, node.AgentPath); err != nil {
		return err
	}
	return power{c}.kubelet(n).Start(ctx)
}

// verify reads the certificates again. A kubelet gets its serving certificate a moment after it has started.
func (r *renewal) verify(ctx context.Context) error {
	after, err := r.readAllCertificates(ctx, r.nodes)
	var all []Certificate
	for i, own := range after {
		all = append(all, own.all...)
		for _, certificate := range own.all {
			isSame := func(old Certificate) bool { return old.Equal(certificate.Certificate) }
			if certificate.IsRenewable && slices.ContainsFunc(r.before[i].all, isSame) {
				err = errors.Join(err, fmt.Errorf("the certificate %s of %s was not renewed, and %s; "+
					"if the cluster's CA did not sign it, replace it yourself",
					certificate.Path, certificate.Node, certificate.ending()))
			}
		}
	}
	r.result.NextExpiry = earliest(all)
	return err
}

var installRenewalScript = node.ShellScript{Name: "renewal-install", Source: `exec "$1" install-renewal`}

// installRenewal has a node renew its certificates by itself from now on.
func (c *Cluster) installRenewal(ctx context.Context, n *observe.Node) error {
	if !n.IsNew() {
		if err := n.Updater.PutAgent(ctx); err != nil {
			return err
		}
	}
	renewal, address := c.driver.Certificates(n.Role).Renewal, n.Addresses.Primary().As16()
	renewal.FormatVersion = renewalFormat
	// Control planes mostly have neighbouring addresses, which this puts seven minutes apart.
	renewal.Minute = int(address[15]) * 7 % 60
	data, err := json.Marshal(renewal)
	if err != nil {
		return err
	}
	return installRenewalScript.Pipe(ctx, n, bytes.NewReader(data), io.Discard, node.AgentPath)
}

// planRenewals adds installRenewal for new nodes, after some steps, and returns the added steps.
func (c *Cluster) planRenewals(plan *steps.Plan, nodes []*observe.Node, after []*steps.Step) (added []*steps.Step) {
	for _, n := range nodes {
		added = append(added, plan.Add(steps.Step{
			Title: "Scheduling certificate renewal", Node: n.Name(), After: after,
			Do: func(ctx context.Context) error { return c.installRenewal(ctx, n) },
		}))
	}
	return added
}

// renewExpired is for nodes that have just been started, and may have been off for longer than their certificates last.
// Those that an earlier kindlike has made get the timer.
func (s *start) renewExpired(ctx context.Context) error {
	nodes := filter(s.members, func(n *observe.Node) bool { return !n.WouldStart })
	found, err := s.readAllCertificates(ctx, nodes)
	if err != nil {
		return err
	}
	untimed := found.nodesThat(func(own nodeCertificates) bool { return own.lacksTimer() && !own.needsRenewal() })
	s.planAtOnce(&s.plan, found.nodesThat(nodeCertificates.needsRenewal))
	s.planRenewals(&s.plan, untimed, s.plan.All())
	return s.run(ctx, &s.plan)
}

// scheduleRenewals is for the nodes that an earlier kindlike has made.
func (r *reconcile) scheduleRenewals(ctx context.Context) error {
	if r.options.Config == nil {
		return nil
	}
	nodes := filter(r.working(), func(n *observe.Node) bool {
		return !n.WouldStart && !slices.Contains(slices.Concat(r.change.Leaving(), r.change.Join), n.Name())
	})
	found, _ := r.readAllCertificates(ctx, nodes) // status tells of a node that does not answer.
	var plan steps.Plan
	r.planRenewals(&plan, found.nodesThat(nodeCertificates.lacksTimer), nil)
	return r.run(ctx, &plan)
}
