package kubeadm

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/kubeadm/render"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/kubelet"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// maintainer implements [distro.Maintainer].
type maintainer struct {
	*installer
	member distro.Member
}

func (in *installer) Maintain(name string) distro.Maintainer { return maintainer{in, in.Named(name)} }

// sharedConfigPath has the config that the cluster's ConfigMaps are made from, while that is being done.
const sharedConfigPath = "/etc/kindlike/kubeadm-shared.conf"

// servers are the static pods whose settings can change, each after the one that it needs.
var servers = []distro.Component{distro.APIServer, distro.ControllerManager, distro.Scheduler}

func serversIn(components []distro.Component) []distro.Component {
	isUnchanged := func(c distro.Component) bool { return !slices.Contains(components, c) }
	return slices.DeleteFunc(slices.Clone(servers), isUnchanged)
}

var apiServerCert = []string{"/etc/kubernetes/pki/apiserver.crt", "/etc/kubernetes/pki/apiserver.key"}

func changesNames(changes []distro.Change) bool {
	return slices.ContainsFunc(changes, func(c distro.Change) bool { return strings.HasSuffix(c.Name, ".certSANs") })
}

func (m maintainer) Settings() (distro.Settings, error) { return m.of(m.member).Settings(), nil }

func (m maintainer) Paths(changes []distro.Change) []string {
	paths := []string{m.configPath(), render.PatchesDir, render.ImagesEnv}
	if changesNames(changes) {
		paths = append(paths, apiServerCert...)
	}
	for _, name := range []string{"config.yaml", "instance-config.yaml", "kubeadm-flags.env"} {
		paths = append(paths, "/var/lib/kubelet/"+name)
	}
	for _, server := range serversIn(distro.Restarts(changes)) {
		paths = append(paths, manifestOf(string(server)))
	}
	return paths
}

// writeConfig replaces the member's config and patches, and adds some patches for this once.
func (m maintainer) writeConfig(ctx context.Context, more ...tarstream.File) error {
	if err := node.Exec(ctx, m.member, "rm", "-rf", render.PatchesDir, render.ImagesEnv); err != nil {
		return err
	}
	if err := node.WriteFiles(ctx, m.member, append(m.configFiles(m.member), more...)...); err != nil {
		return err
	}
	return m.addUsersPatches(ctx, m.member)
}

// Configure runs the phases of "kubeadm init" again, as kubeadm's manual says to.
func (m maintainer) Configure(ctx context.Context, changes []distro.Change) error {
	components := distro.Restarts(changes)
	var stamps []tarstream.File
	for _, server := range serversIn(components) {
		stamps = append(stamps, render.StampPatch(string(server), rand.Text()))
	}
	if err := m.writeConfig(ctx, stamps...); err != nil {
		return err
	}
	if changesNames(changes) {
		// kubeadm keeps a certificate that exists.
		const script = `rm -f -- "$1" "$2"; shift 2; exec "$@"`
		args := slices.Concat(apiServerCert, m.phaseCommand("certs/apiserver"))
		if _, err := node.Script(ctx, m.member, script, args...); err != nil {
			return err
		}
	}
	for _, server := range serversIn(components) {
		if err := m.phases("control-plane/"+strings.TrimPrefix(string(server), "kube-"))(ctx, m.member); err != nil {
			return err
		}
		if err := m.awaitServer(ctx, server); err != nil {
			return err
		}
	}
	if !slices.Contains(components, distro.Kubelet) {
		return nil
	}
	return m.phases("kubelet-start")(ctx, m.member)
}

func (m maintainer) Restart(ctx context.Context, components []distro.Component) error {
	// A kubelet that has not reached the API since it started cannot replace a static pod.
	if slices.Contains(components, distro.Kubelet) || len(serversIn(components)) > 0 {
		if err := m.kubelet().Restart(ctx); err != nil {
			return err
		}
	}
	for _, server := range serversIn(components) {
		if err := m.awaitServer(ctx, server); err != nil {
			return err
		}
	}
	return nil
}

func (m maintainer) kubelet() kubelet.Service {
	return kubelet.On(m.member, node.HostRequirements{}, m.member.Desired.Role)
}

func (m maintainer) awaitServer(ctx context.Context, server distro.Component) error {
	if err := awaitStaticPod(ctx, m.member, string(server)); err != nil {
		return err
	}
	return m.member.API.AwaitReady(ctx)
}

// Publish keeps kubeadm's own commands, and the nodes that join by them, in line with the settings.
func (m maintainer) Publish(ctx context.Context, components []distro.Component) error {
	if !slices.Contains(components, distro.KubeProxy) || m.of(m.member).Skips(proxyPhase) {
		return m.sharedPhases(ctx, "upload-config/all")
	}
	if err := m.sharedPhases(ctx, "upload-config/all", proxyPhase); err != nil {
		return err
	}
	if err := m.tuneProxy(ctx, m.member); err != nil {
		return err
	}
	return m.member.API.RestartDaemonSet(ctx, metav1.NamespaceSystem, string(distro.KubeProxy))
}

// sharedPhases runs phases of "kubeadm init" that write to the API, with the settings that all nodes share.
func (m maintainer) sharedPhases(ctx context.Context, names ...string) error {
	shared, err := m.of(m.member).SharedConfig()
	if err != nil {
		return err
	}
	if err := node.WriteFiles(ctx, m.member, distro.Private(sharedConfigPath, shared)); err != nil {
		return err
	}
	for _, command := range m.phaseCommands(m.member, names) {
		command[slices.Index(command, "--config")+1] = sharedConfigPath
		if err := runPhase(ctx, m.member, m.staged(command...)); err != nil {
			return err
		}
	}
	return node.Exec(ctx, m.member, "rm", "-f", sharedConfigPath)
}
