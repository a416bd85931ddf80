package kubeadm

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const (
	starting       = "Starting the control plane"
	installing     = "Installing network, DNS and storage"
	joiningWorkers = "Joining workers"

	startingKubelet = "Starting the kubelet"
)

// Bootstrap does as little as it can between the API server's being ready and the first pods. A server takes
// writes some two seconds before it is ready, and the cluster's objects are made in that time.
func (in *installer) Bootstrap(plan *steps.Plan) (founded []*steps.Step) {
	controlPlanes := in.With(config.ControlPlane)
	first := controlPlanes[0]

	var started []*steps.Step
	for _, member := range controlPlanes {
		generated, networked := in.planFiles(plan, member, member.Writable)
		started = append(started, networked, plan.Add(step(starting, startingKubelet, member, in.startKubelet, generated, member.Prepared)))
	}
	serving := plan.Add(step(starting, "Waiting for the API server to answer", first, awaitServing, started...))
	registered := plan.Add(step(starting, "Registering the nodes", first, inTurn(admitSystemPods, in.registerNodes), serving))
	// The controller manager would roll out kube-proxy again if it were changed later.
	proxied := plan.Add(step(installing, "Installing kube-proxy", first, in.installProxy, serving))
	joinable := plan.Add(step(starting, "Uploading the config", first, in.earlyPhases("upload-config/all", "bootstrap-token"), registered))
	founded = append(founded, joinable, plan.Add(step(installing, "Installing CoreDNS", first, in.earlyPhases("addon/coredns"), serving)))
	if !in.Config.Networking.DisableDefaultCNI {
		founded = append(founded, plan.Add(step(installing, "Installing the pod network", first, in.installNetwork, registered)))
	}
	founded = append(founded, plan.Add(step(installing, "Installing storage", first, in.InstallStorage, registered)))

	// A controller manager that has its lease gives its API server ten seconds to be ready, and then exits.
	// So only the first one starts early, while that server has the machine to itself.
	nearly := plan.Add(step(starting, "Waiting for the API server's roles", first, awaitNearlyReady, serving))
	var ready []*steps.Step
	for _, member := range controlPlanes {
		awaited := nearly
		if in.followsFirst(member) {
			awaited = plan.Add(step(starting, "Starting the API server", member, inTurn(in.release(apiServer), awaitServing), ready[0]))
		}
		ready = append(ready, plan.Add(step(starting, "Waiting for the API server to be ready", member, awaitAPI, awaited)))
		if in.followsFirst(member) || in.TimeoutScale() > 1 || in.Config.NoTuning {
			awaited = ready[len(ready)-1]
		}
		founded = append(founded, plan.Add(step(starting, "Starting the controllers", member, in.release(controllers...), awaited, registered, proxied)))
	}
	founded = append(founded, ready...)

	joined := []*steps.Step{joinable}
	for _, member := range in.With(config.Worker) {
		generated, networked := in.planFiles(plan, member, member.Writable)
		if in.of(member).Joins {
			joined = append(joined, plan.Add(step(joiningWorkers, "Running kubeadm join", member, in.joinWorker, append([]*steps.Step{generated, networked, joinable}, ready...)...)))
		} else {
			plan.Add(step(joiningWorkers, startingKubelet, member, in.startKubelet, generated, networked))
		}
	}
	revoking := starting
	if len(joined) > 1 {
		revoking = joiningWorkers
	}
	plan.Add(step(revoking, "Revoking the join token", first, revokeTokens, joined...))
	return founded
}

// planFiles returns the steps after which a member has its files, and its pod network.
func (in *installer) planFiles(plan *steps.Plan, member distro.Member, after *steps.Step) (generated, networked *steps.Step) {
	written := plan.Add(step(distro.Configuring, "Writing keys and configs", member, in.writeFiles, after))
	return plan.Add(step(distro.Configuring, "Running kubeadm's first phases", member, in.generate, written)),
		plan.Add(step(distro.Configuring, "Setting up routes and rules", member, in.setUpNetwork, after, member.Prepared))
}

// followsFirst reports whether a member's API server waits for the first one. Servers that start together
// on an empty etcd all make the same objects, and before 1.34, those that lose one of these races exit.
func (in *installer) followsFirst(member distro.Member) bool {
	return member.Index != in.With(config.ControlPlane)[0].Index
}

// admitSystemPods comes before the Nodes, for which the kubelets' mirror pods wait.
func admitSystemPods(ctx context.Context, via distro.Member) error {
	return via.API.AllowPrivilegedPods(ctx, metav1.NamespaceSystem)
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

func (in *installer) installNetwork(ctx context.Context, from distro.Member) error {
	return in.rendered.Network.Install(ctx, from.API, from, in.NetworkManifest())
}
