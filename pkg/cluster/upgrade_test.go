package cluster

import (
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

func TestAnUpgradeTakesASnapshotUnlessToldNotTo(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	t.Setenv("KINDLIKE_DATA_DIR", dir)
	g.Expect(upgradeRequest(UpgradeOptions{KubernetesVersion: "1.34"})).To(HaveField("Snapshots.Dir", HavePrefix(dir)))
	g.Expect(upgradeRequest(UpgradeOptions{KubernetesVersion: "1.34", NoSnapshot: true})).
		To(HaveField("Snapshots", BeNil()))
}

// The record keeps them, and the command that finishes the upgrade may run in another directory.
func TestTheFilesOfAnUpgradeGetAbsolutePaths(t *testing.T) {
	NewWithT(t).Expect(upgradeRequest(UpgradeOptions{
		KubernetesVersion: "v1.34.3", DistroBinary: "k3s", DistroImages: "images.tar", NoSnapshot: true,
	})).To(And(
		HaveField("Version", kubeversion.Version{Minor: 34, Patch: "3"}),
		HaveField("DistroBinary", Satisfy(filepath.IsAbs)), HaveField("DistroImages", Satisfy(filepath.IsAbs))))
}

func TestTheFlagsVersionOutranksTheConfigs(t *testing.T) {
	t.Setenv("KINDLIKE_SOURCE", "")
	g := NewWithT(t)
	for flag, want := range map[string]string{"": "v1.33.1", "1.34.3": "v1.34.3"} {
		desired := &config.Cluster{KubernetesVersion: "1.33.1"}
		plan, err := new(Manager).PlanCreate(desired, CreateOptions{KubernetesVersion: flag})
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(plan.Nodes).To(ConsistOf(HaveField("KubernetesVersion", want)))
	}
}
