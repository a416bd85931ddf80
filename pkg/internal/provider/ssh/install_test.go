package ssh

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

func TestTheKubeletUnitIsTheDistributions(t *testing.T) {
	g := NewWithT(t)
	in := install{member: &member{setup: &setup{desired: &config.Node{Role: config.Worker}}}}
	in.Config = new(config.Cluster).WithDefaults()
	unit := func(name string) OmegaMatcher { return HaveField("Path", HaveSuffix("/"+name)) }

	in.Requirements = node.HostRequirements{KubeletUnit: []byte("[Service]")}
	g.Expect(in.files("")).To(ContainElement(And(unit(kubeletUnit), HaveField("Data", []byte("[Service]")))))

	in.Requirements = node.HostRequirements{Services: map[config.Role]string{config.Worker: "own.service"}}
	g.Expect(in.files("")).To(ContainElement(unit("containerd.service")))
	g.Expect(in.files("")).NotTo(ContainElement(Or(unit(kubeletUnit), unit("own.service"))))
}
