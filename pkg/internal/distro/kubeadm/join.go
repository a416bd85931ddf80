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

const joiningControlPlanes = "Joining control planes"

func (in *installer) Join(plan *steps.Plan, via distro.Member) {
	configure := func(member distro.Member) *steps.Step {
		generated, networked := in.planFiles(plan, member, plan.Add(step(distro.Configuring, "Registering the node", member, in.enrol(via), member.Prepared)))
		return plan.Add(steps.Barrier(distro.Configuring, generated, networked))
	}
	var voting []*steps.Step
	for _, member := range in.New(config.ControlPlane) {
		ready := configure(member)
		if in.rendered.ExternalEtcd {
			ready = plan.Add(step(joiningControlPlanes, startingKubelet, member, in.startKubelet, ready))
		} else {
			// etcd takes one new member at a time.
			ready = in.joinEtcd(plan, member, via, append(voting, ready))
			voting = []*steps.Step{ready}
		}
		plan.Add(step(joiningControlPlanes, "Starting the servers", member, inTurn(in.release(apiServer), awaitAPI, in.release(controllers...)), ready))
	}

	var joiners []distro.Member
	var configured, joined []*steps.Step
	for _, member := range in.New(config.Worker) {
		if in.of(member).Joins {
			joiners, configured = append(joiners, member), append(configured, configure(member))
		} else {
			plan.Add(step(joiningWorkers, startingKubelet, member, in.startKubelet, configure(member)))
		}
	}
	if len(joiners) == 0 {
		return
	}
	issue := step(joiningWorkers, "Issuing a join token", via, in.issueToken, configured...)
	issue.Undo = func(ctx context.Context) error { return revokeTokens(ctx, via) }
	issued := plan.Add(issue)
	for _, member := range joiners {
		joined = append(joined, plan.Add(step(joiningWorkers, "Running kubeadm join", member, in.joinWorker, issued)))
	}
	plan.Add(step(joiningWorkers, "Revoking the join token", via, revokeTokens, joined...))
}

// enrol makes a member's Node, and learns which pod ranges the cluster gives it.
func (in *installer) enrol(via distro.Member) action {
	return func(ctx context.Context, member distro.Member) error {
		if err := in.register(ctx, via.API, member); err != nil || in.Config.Networking.DisableDefaultCNI || member.Images == nil {
			return err
		}
		return in.rendered.Network.Learn(ctx, via.API, member, in.of(member).Registration.Name)
	}
}

// joinEtcd returns the step after which the member votes.
func (in *installer) joinEtcd(plan *steps.Plan, member, via distro.Member, after []*steps.Step) *steps.Step {
	const title = "Adding to etcd"
	added := plan.Add(steps.Step{Title: title, Node: member.Name(), After: after, RetryFor: in.Timeout, Do: func(ctx context.Context) error {
		return via.Etcd.AddLearner(ctx, in.of(member).LocalAPI.Addr())
	}})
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
	started := plan.Add(step(title, "Starting etcd", member, inTurn(configure, in.phases("etcd/local"), in.startKubelet), added))
	return plan.Add(steps.Step{Title: title, Node: member.Name(), After: []*steps.Step{started}, RetryFor: in.Timeout, Do: func(ctx context.Context) error {
		return via.Etcd.Promote(ctx, member.Addresses)
	}})
}

func (in *installer) issueToken(ctx context.Context, via distro.Member) error {
	return in.token.Issue(ctx, via.API, in.Timeout, map[string]string{
		"usage-bootstrap-authentication": "true", "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
	})
}

func revokeTokens(ctx context.Context, via distro.Member) error {
	return jointoken.RevokeAll(ctx, via.API)
}
