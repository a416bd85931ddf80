package lifecycle

import (
	"context"
	"io/fs"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// separateServices is a distribution whose kubelet and containerd are services of their own.
type separateServices struct{ distro.Driver }

func (separateServices) Requirements() node.HostRequirements { return node.HostRequirements{} }

// runtimeNode is a node that has only files, and the config that they were last written for.
type runtimeNode struct {
	node.Absent
	files   map[string][]byte
	applied *config.Cluster
	runtime provider.Runtime
}

func newRuntimeNode() *runtimeNode {
	const base = `version = 2
plugins."io.containerd.grpc.v1.cri".registry.config_path = "` + nodefiles.RegistryDir + `"`
	return &runtimeNode{
		Absent: "n", files: map[string][]byte{}, applied: &config.Cluster{},
		runtime: provider.Runtime{BaseConfig: []byte(base), RegistryDir: nodefiles.RegistryDir},
	}
}

func (n *runtimeNode) ReadFile(_ context.Context, path string) ([]byte, error) {
	if data, found := n.files[path]; found {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

// apply returns what must restart for each difference.
func (n *runtimeNode) apply(ctx context.Context, next *config.Cluster) (map[string]distro.Component, error) {
	c := runtimeComparison{
		Cluster: &Cluster{driver: separateServices{}}, node: &observe.Node{Machine: provider.Machine{Node: n}},
		before: n.applied, after: next, runtime: n.runtime,
	}
	if err := inOrder(ctx, c.compareContainerd, c.compareFiles); err != nil {
		return nil, err
	}
	for _, file := range c.written {
		n.files[file.Path] = file.Data
	}
	for _, path := range c.removed {
		delete(n.files, path)
	}
	n.applied = next
	restarts := map[string]distro.Component{}
	for _, change := range c.changes {
		restarts[change.Name] = change.Component
	}
	return restarts, nil
}

const hostsPath = nodefiles.RegistryDir + "/r.test/hosts.toml"

func TestARegistrysFilesFollowTheConfigAndItsVariables(t *testing.T) {
	g, n := NewWithT(t), newRuntimeNode()
	private := &config.Cluster{Registries: []config.Registry{{Name: "r.test", CredentialsEnv: "LOGIN"}}}
	both := map[string]distro.Component{hostsPath: distro.NoRestart, nodefiles.CredentialsPath: distro.Kubelet}
	t.Setenv("LOGIN", "user:first")
	g.Expect(n.apply(t.Context(), private)).To(Equal(both))
	g.Expect(n.apply(t.Context(), private)).To(BeEmpty())

	t.Setenv("LOGIN", "user:second")
	g.Expect(n.apply(t.Context(), private)).To(And(HaveLen(1), HaveKey(nodefiles.CredentialsPath)))
	g.Expect(n.files[nodefiles.CredentialsPath]).To(ContainSubstring("second"))

	// The password must leave the node even if its variable has gone first.
	t.Setenv("LOGIN", "")
	g.Expect(n.apply(t.Context(), private)).Error().To(MatchError(ContainSubstring("LOGIN is unset")))
	g.Expect(n.apply(t.Context(), &config.Cluster{})).To(Equal(both))
	g.Expect(n.files).To(BeEmpty())
}

func TestAHostsOwnRuntimeSettingsAreNotReplaced(t *testing.T) {
	g, n := NewWithT(t), newRuntimeNode()
	registries := &config.Cluster{Registries: []config.Registry{{Name: "r.test"}}}
	n.files[hostsPath] = []byte("theirs")
	g.Expect(n.apply(t.Context(), registries)).Error().To(MatchError(ContainSubstring("has settings of its own")))

	n.runtime = provider.Runtime{}
	for _, next := range []*config.Cluster{registries, {ContainerdConfigPatches: []string{"oom_score = 1"}}} {
		g.Expect(n.apply(t.Context(), next)).Error().To(MatchError(ContainSubstring("which kindlike did not install")))
	}
}

func TestContainerdRestartsForASettingUnlessItWouldLoseItsData(t *testing.T) {
	for setting, want := range map[string]distro.Component{
		`oom_score = 1`:  distro.Containerd,
		`root = "/data"`: distro.Fixed,
		`plugins."io.containerd.grpc.v1.cri".containerd.snapshotter = "native"`: distro.Fixed,
	} {
		g, n, next := NewWithT(t), newRuntimeNode(), &config.Cluster{ContainerdConfigPatches: []string{setting}}
		g.Expect(n.apply(t.Context(), next)).To(ContainElement(want), setting)
		g.Expect(n.apply(t.Context(), next)).To(BeEmpty(), setting)
	}
}
