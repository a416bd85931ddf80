package kubeadm

import (
	"context"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// This file has kubeadm write a node's files early, and holds back what they would start until its turn.

// kubeletHold keeps systemd from starting the kubelet of one of our node images, for as long as it exists.
const kubeletHold = "/etc/kindlike/kubelet-held"

// The static pods that start late, by the names of their phases.
const apiServer = "apiserver"

var controllers = []string{"controller-manager", "scheduler"}

// A kubelet ignores a manifest whose name starts with a dot.
const (
	holdPods    = `cd /etc/kubernetes/manifests; for pod; do mv "kube-$pod.yaml" ".kube-$pod.yaml"; done`
	releasePods = `cd /etc/kubernetes/manifests; for pod; do mv ".kube-$pod.yaml" "kube-$pod.yaml"; done`
)

// holdsKubelet reports whether a member's kubelet is set up ahead of its start, and so needs no reload of systemd.
func (in *installer) holdsKubelet(member distro.Member) bool {
	return in.NodeImages && !member.KindImage && !in.of(member).Joins && !in.of(member).Skips("kubelet-start")
}

// generate makes what a member needs before its kubelet starts.
// The etcd of a control plane that joins is left for when its peers are known.
func (in *installer) generate(ctx context.Context, member distro.Member) error {
	var phases []string
	if member.ControlPlane() {
		phases = []string{"certs/all", "kubeconfig/all", "control-plane/all"}
		if in.Bootstrapping {
			phases = append(phases, "etcd/local")
		}
	}
	commands := in.phaseCommands(member, phases)
	if in.holdsKubelet(member) {
		// With no systemctl to find, the phase only writes the kubelet's files.
		commands = append(commands, []string{
			"env", "GOGC=off", "PATH=", "/usr/bin/kubeadm", "init", "phase", "kubelet-start", "--config", in.configPath(),
		})
	}
	// An exec into a container costs as much as a phase does. Repeating them one by one shows which has failed.
	if in.NodeImages && len(commands) > 1 && node.ExecTogether(ctx, member, commands) == nil {
		return nil
	}
	return parallel.UntilError(ctx, commands, func(ctx context.Context, command []string) error {
		return runPhase(ctx, member, command)
	})
}

// startKubelet starts etcd with it, and the API server if that has nothing to wait for.
func (in *installer) startKubelet(ctx context.Context, member distro.Member) error {
	var held []string
	if member.ControlPlane() && !in.of(member).Skips("control-plane/all") {
		held = controllers
		if !in.Bootstrapping || in.followsFirst(member) || in.of(member).Skips("control-plane/"+apiServer) {
			held = append([]string{apiServer}, controllers...)
		}
	}
	if in.holdsKubelet(member) {
		_, err := node.Script(ctx, member, holdPods+"; rm "+kubeletHold+"; systemctl start kubelet", held...)
		return err
	}
	if held != nil {
		if _, err := node.Script(ctx, member, holdPods, held...); err != nil {
			return err
		}
	}
	return in.phases("kubelet-start")(ctx, member)
}

// release lets the kubelet start pods that were held back.
func (in *installer) release(pods ...string) distro.Action {
	return func(ctx context.Context, member distro.Member) error {
		skipped := func(pod string) bool { return in.of(member).Skips("control-plane/" + pod) }
		_, err := node.Script(ctx, member, releasePods, slices.DeleteFunc(slices.Clone(pods), skipped)...)
		return err
	}
}
