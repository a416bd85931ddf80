package kubeadm

import (
	"context"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const (
	starting        = distro.StartingControlPlane
	installing      = "Installing network, DNS and storage"
	startingKubelet = "Starting the kubelet"
)

// Bootstrap does as little as it can between the API server's being ready and the first pods. A server takes
// writes some two seconds before it is ready, and the cluster's objects are made in that time.
func (in *installer) Bootstrap(plan *steps.Plan) (done []*steps.Step) {
	var started []*steps.Step
	for _, member := range in.With(config.ControlPlane) {
		generated, networked := in.planFiles(plan, member, member.Writable)
		start := member.Step(starting, startingKubelet, in.startKubelet, generated, member.Prepared)
		started = append(started, networked, plan.Add(start))
	}
	onFirst := func(title, detail string, do distro.Action, after ...*steps.Step) *steps.Step {
		return plan.Add(in.With(config.ControlPlane)[0].Step(title, detail, do, after...))
	}
	serving := onFirst(starting, "Waiting for the API server to answer", awaitServing, started...)
	// The kubelets' mirror pods wait for the Nodes, and must be allowed by then.
	registered := onFirst(starting, "Registering the nodes", inTurn(distro.AllowSystemPods, in.registerNodes), serving)
	// The controller manager would roll out kube-proxy again if it were changed later.
	proxied := onFirst(installing, "Installing kube-proxy", in.installProxy, serving)
	upload := inTurn(in.earlyPhases("upload-config/all", "bootstrap-token"), in.letNodesReadConfig)
	joinable := onFirst(starting, "Uploading the config", upload, registered)
	done = append(done, joinable, onFirst(installing, "Installing CoreDNS", in.earlyPhases("addon/coredns"), serving))
	if network := in.rendered.Network; network.Installed {
		done = append(done, onFirst(installing, "Installing the pod network", network.Install, registered))
	}
	done = append(done, onFirst(installing, "Installing storage", in.InstallStorage, registered))

	nearlyReady := onFirst(starting, "Waiting for the API server's roles", awaitNearlyReady, serving)
	ready, released := in.planServers(plan, nearlyReady, registered, proxied)
	in.planFirstWorkers(plan, joinable, ready)
	return slices.Concat(done, released, ready)
}

// planServers returns the steps after which each API server is ready, and those that start the controllers.
// A controller manager that has its lease gives its API server ten seconds to be ready, and then exits.
// So only the first one starts early, while that server has the machine to itself.
func (in *installer) planServers(
	plan *steps.Plan, nearlyReady, registered, proxied *steps.Step,
) (ready, released []*steps.Step) {
	for _, member := range in.With(config.ControlPlane) {
		add := func(detail string, do distro.Action, after ...*steps.Step) *steps.Step {
			return plan.Add(member.Step(starting, detail, do, after...))
		}
		awaited := nearlyReady
		if in.followsFirst(member) {
			awaited = add("Starting the API server", inTurn(in.release(apiServer), awaitServing), ready[0])
		}
		ready = append(ready, add("Waiting for the API server to be ready", awaitAPI, awaited))
		if in.followsFirst(member) || in.TimeoutScale() > 1 || in.Config.NoTuning {
			awaited = ready[len(ready)-1]
		}
		released = append(released, add("Starting the controllers", in.release(controllers...), awaited, registered, proxied))
	}
	return ready, released
}

// planFirstWorkers adds the workers of a new cluster, and then revokes the token.
func (in *installer) planFirstWorkers(plan *steps.Plan, joinable *steps.Step, ready []*steps.Step) {
	joined, lastTitle := []*steps.Step{joinable}, starting
	for _, member := range in.With(config.Worker) {
		generated, networked := in.planFiles(plan, member, member.Writable)
		if !in.of(member).Joins {
			plan.Add(member.Step(distro.JoiningWorkers, startingKubelet, in.startKubelet, generated, networked))
			continue
		}
		after := append([]*steps.Step{generated, networked, joinable}, ready...)
		joined = append(joined, plan.Add(member.Step(distro.JoiningWorkers, "Running kubeadm join", in.joinWorker, after...)))
		lastTitle = distro.JoiningWorkers
	}
	plan.Add(in.With(config.ControlPlane)[0].Step(lastTitle, "Revoking the join token", revokeTokens, joined...))
}

// planFiles returns the steps after which a member has its files, and its pod network.
func (in *installer) planFiles(plan *steps.Plan, m distro.Member, after *steps.Step) (files, network *steps.Step) {
	const title = distro.Configuring
	written := plan.Add(m.Step(title, "Writing keys and configs", in.writeFiles, after))
	return plan.Add(m.Step(title, "Running kubeadm's first phases", in.generate, written)),
		plan.Add(m.Step(title, "Setting up routes and rules", in.rendered.Network.SetUp, after, m.Prepared))
}

// followsFirst reports whether a member's API server waits for the first one. Servers that start together
// on an empty etcd all make the same objects, and before 1.34, those that lose one of these races exit.
func (in *installer) followsFirst(member distro.Member) bool {
	return member.Index != in.With(config.ControlPlane)[0].Index
}

// registerNodes must come before the controller manager, whose allocator would
// hand out other pod ranges than the nodes are set up for.
func (in *installer) registerNodes(ctx context.Context, via distro.Member) error {
	for _, member := range in.Members {
		if err := in.register(ctx, via.API, member); err != nil {
			return err
		}
	}
	return nil
}
