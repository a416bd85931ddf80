package kubeadm

import (
	"context"
	"fmt"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/jointoken"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

func (in *installer) Join(plan *steps.Plan, via distro.Member) {
	in.planControlPlanes(plan, via)
	in.planWorkers(plan, via)
}

func (in *installer) planControlPlanes(plan *steps.Plan, via distro.Member) {
	const title = distro.JoiningControlPlanes
	startServers := inTurn(in.release(apiServer), awaitAPI, in.release(controllers...))
	var voting []*steps.Step
	for _, member := range in.New(config.ControlPlane) {
		ready := in.planConfiguration(plan, member, via)
		if in.rendered.Summary.Network.ExternalEtcd {
			ready = plan.Add(member.Step(title, startingKubelet, in.startKubelet, ready))
		} else {
			// etcd takes one new member at a time.
			ready = in.planEtcd(plan, member, via, in.startKubelet, append(voting, ready))
			voting = []*steps.Step{ready}
		}
		plan.Add(member.Step(title, "Starting the servers", startServers, ready))
	}
}

func (in *installer) planWorkers(plan *steps.Plan, via distro.Member) {
	const title = distro.JoiningWorkers
	var byToken []distro.Member
	var configured, joined []*steps.Step
	for _, member := range in.New(config.Worker) {
		ready := in.planConfiguration(plan, member, via)
		if in.of(member).Joins {
			byToken = append(byToken, member)
			configured = append(configured, ready)
		} else {
			plan.Add(member.Step(title, startingKubelet, in.startKubelet, ready))
		}
	}
	if len(byToken) == 0 {
		return
	}
	issue := via.Step(title, "Issuing a join token", in.issueToken, configured...)
	issue.Undo = func(ctx context.Context) error { return revokeTokens(ctx, via) }
	issued := plan.Add(issue)
	for _, member := range byToken {
		joined = append(joined, plan.Add(member.Step(title, "Running kubeadm join", in.joinWorker, issued)))
	}
	plan.Add(via.Step(title, "Revoking the join token", revokeTokens, joined...))
}

// planConfiguration returns the step after which a member has its Node, its pod ranges and its files.
func (in *installer) planConfiguration(plan *steps.Plan, member, via distro.Member) *steps.Step {
	register := func(ctx context.Context, member distro.Member) error {
		if err := in.register(ctx, via.API, member); err != nil || !in.rendered.Network.Installed || member.KindImage {
			return err
		}
		return in.rendered.Network.Discover(ctx, via.API, member, in.of(member).Registration.Name)
	}
	registered := plan.Add(member.Step(distro.Configuring, "Registering the node", register, member.Prepared))
	generated, networked := in.planFiles(plan, member, registered)
	return plan.Add(steps.Barrier(distro.Configuring, generated, networked))
}

// planEtcd returns the step after which the member votes.
func (in *installer) planEtcd(
	plan *steps.Plan, member, via distro.Member, startKubelet distro.Action, after []*steps.Step,
) *steps.Step {
	const title = distro.RejoiningEtcd
	added := plan.Add(steps.Step{
		Title: title, Node: member.Name(), After: after, RetryFor: in.Timeout,
		Do: func(ctx context.Context) error { return via.Etcd.AddLearner(ctx, in.of(member).LocalAPI.Addr()) },
	})
	configure := func(ctx context.Context, member distro.Member) error {
		members, err := via.Etcd.Members(ctx)
		if err != nil {
			return err
		}
		var peers []string
		for _, m := range members {
			if member.Addresses.Has(m.Address()) {
				m.Name = in.of(member).Registration.Name
			}
			peers = append(peers, fmt.Sprintf("%s=%s", m.Name, m.PeerURL))
		}
		etcdConfig, err := in.of(member).JoiningEtcdConfig(strings.Join(peers, ","))
		if err != nil {
			return err
		}
		return node.WriteFiles(ctx, member, distro.Private(etcdConfigPath, etcdConfig))
	}
	start := inTurn(configure, in.phases("etcd/local"), startKubelet)
	started := plan.Add(member.Step(title, "Starting etcd", start, added))
	return plan.Add(steps.Step{
		Title: title, Node: member.Name(), After: []*steps.Step{started}, RetryFor: in.Timeout,
		Do: func(ctx context.Context) error { return via.Etcd.Promote(ctx, member.Addresses) },
	})
}

func (in *installer) issueToken(ctx context.Context, via distro.Member) error {
	return in.token.Issue(ctx, via.API, in.Timeout, map[string]string{
		"usage-bootstrap-authentication": "true", "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
	})
}

func revokeTokens(ctx context.Context, via distro.Member) error {
	return jointoken.RevokeAll(ctx, via.API)
}
