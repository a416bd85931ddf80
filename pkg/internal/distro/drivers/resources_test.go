package drivers

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
)

func renderSized(settings *config.Cluster) (distro.Installer, error) {
	size := config.Resources{Memory: "2Gi"}
	settings.Nodes = []config.Node{{Name: "a"}, {Name: "b", Role: config.Worker, Resources: size}}
	driver, err := New(settings, nil)
	if err != nil {
		return nil, err
	}
	cluster := preview(settings.WithDefaults())
	cluster.SharedKernel = true
	return driver.Render(cluster)
}

func TestOnlyTheKubeletOfANodeWithASizeReadsItsReservation(t *testing.T) {
	for _, name := range config.Distros() {
		g := NewWithT(t)
		installer, err := renderSized(&config.Cluster{Distro: name})
		g.Expect(err).NotTo(HaveOccurred())
		nodes := installer.Rendered().Nodes
		g.Expect(nodes[0].ShownConfig).NotTo(Or(ContainSubstring("config-dir"), ContainSubstring("memory.available")))
		g.Expect(nodes[1].ShownConfig).To(MatchRegexp(`config-dir(=|\s+value: )` + protocol.KubeletConfigDir))
		if name == config.K3s {
			g.Expect(nodes[1].ShownConfig).To(ContainSubstring("memory.available<104857600"), "its flag beats the file")
		}
	}
}

func TestAPatchMayNotTakeTheReservationAway(t *testing.T) {
	const patch = "{kind: JoinConfiguration, nodeRegistration: {kubeletExtraArgs: {config-dir: /mine}}}"
	_, err := renderSized(&config.Cluster{KubeadmConfigPatches: []string{patch}})
	NewWithT(t).Expect(err).To(MatchError(HavePrefix("nodes[1].resources: needs the kubelet's config-dir")))
}

func TestAnOldKubeletCannotBeGivenASize(t *testing.T) {
	g := NewWithT(t)
	cluster := preview((&config.Cluster{Nodes: []config.Node{{Resources: config.Resources{CPU: "1"}}}}).WithDefaults())
	cluster.Members[0].Version.Minor = 30
	g.Expect(cluster.CheckResources()).To(Succeed())
	cluster.Members[0].Version.Minor = 29
	g.Expect(cluster.CheckResources()).To(MatchError(HavePrefix("nodes[0].resources: needs Kubernetes 1.30")))
}
