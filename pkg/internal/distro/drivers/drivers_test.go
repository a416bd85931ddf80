package drivers

import (
	"net/netip"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// preview has a control plane and a worker, with no keys, no binaries and no machines.
func preview(settings *config.Cluster) distro.Cluster {
	address := netip.MustParseAddr("192.0.2.1")
	cluster := distro.Cluster{Config: settings, InitNode: settings.Nodes[0], Bootstrapping: true}
	cluster.Endpoint.V4 = address
	for i, desired := range settings.Nodes {
		address = address.Next()
		member := distro.Member{Node: node.Absent(desired.Name), Index: i, Desired: desired, IsNew: true}
		member.Addresses.V4 = address
		member.Version = kubeversion.Version{Minor: 34, Patch: "3"}
		cluster.Members = append(cluster.Members, member)
	}
	return cluster
}

func TestEveryDistributionRendersAndPlansAPreview(t *testing.T) {
	for name, sign := range map[config.Distro]string{
		config.Kubeadm: "kind: InitConfiguration", config.K0s: "# k0s controller", config.K3s: "node-name: a",
	} {
		t.Run(string(name), func(t *testing.T) {
			g := NewWithT(t)
			settings := &config.Cluster{Distro: name, Nodes: []config.Node{{Name: "a"}, {Name: "b", Role: config.Worker}}}
			driver, err := New(settings, nil)
			g.Expect(err).NotTo(HaveOccurred())
			requirements := driver.Requirements()
			g.Expect(requirements.APIPort).To(Equal(distro.APIPort))
			g.Expect(requirements.KubeletUnit != nil).To(Equal(requirements.Services == nil), "one unit runs the kubelet")

			var plan steps.Plan
			cluster := preview(settings.WithDefaults())
			prepared := plan.Add(steps.Barrier("Booting"))
			for i := range cluster.Members {
				cluster.Members[i].Prepared, cluster.Members[i].Writable = prepared, prepared
			}
			installer, err := driver.Render(cluster)
			g.Expect(err).NotTo(HaveOccurred())
			rendered := installer.Rendered()
			g.Expect(rendered.Endpoint).To(Equal("192.0.2.1:6443"))
			g.Expect(rendered.Expected.NoDNS).To(BeEmpty())
			g.Expect(rendered.Nodes).To(HaveExactElements(
				And(HaveField("ShownConfig", ContainSubstring(sign)), HaveField("LabelsAndTaints.Taints", HaveLen(1))),
				And(HaveField("KubernetesName", "b"), HaveField("LabelsAndTaints.Taints", BeEmpty()))))

			g.Expect(installer.Bootstrap(&plan)).To(HaveEach(HaveField("Node", "a")), "no worker may hold them up")
			g.Expect(plan.All()).To(ContainElement(And(HaveField("Node", "b"), HaveField("Title", distro.JoiningWorkers))))
		})
	}
}

func TestKubeadmChecksTheSubnetOnlyForNodesThatItGivesRanges(t *testing.T) {
	for name, test := range map[string]struct{ isNew, kindImage, refused bool }{
		"our images":    {isNew: true, refused: true},
		"kind's images": {isNew: true, kindImage: true},
		"no new nodes":  {},
	} {
		settings := &config.Cluster{Nodes: []config.Node{{Name: "a"}, {Name: "b", Role: config.Worker}}}
		settings.Networking.PodSubnet = "10.244.0.0/24"
		cluster := preview(settings.WithDefaults())
		for i := range cluster.Members {
			cluster.Members[i].IsNew, cluster.Members[i].KindImage = test.isNew, test.kindImage
		}
		driver, err := New(settings, nil)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := driver.Render(cluster); (err != nil) != test.refused {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAnUnknownDistributionIsRefused(t *testing.T) {
	_, err := New(&config.Cluster{Distro: "later"}, nil)
	NewWithT(t).Expect(err).To(MatchError(And(ContainSubstring(`"later"`), ContainSubstring("upgrade kindlike"))))
}
