//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kindlike/kindlike/pkg/clustertest"
	"github.com/kindlike/kindlike/pkg/config"
)

// usersTest is a test whose outcome and end a spec decides.
type usersTest struct {
	testing.TB
	failed   bool
	cleanUps []func()
}

func (t *usersTest) Failed() bool      { return t.failed }
func (t *usersTest) Cleanup(do func()) { t.cleanUps = append(t.cleanUps, do) }

var _ = DescribeTable("A Go test gets a cluster, which goes when it ends", func(failed bool) {
	u := newUser()
	GinkgoT().Setenv("KIND_EXPERIMENTAL_DOCKER_NETWORK", suite.network)
	GinkgoT().Setenv("KUBECONFIG", u.kubeconfig)
	t := &usersTest{TB: GinkgoTB()}
	options := clustertest.Options{Config: &config.Cluster{Name: prefix + "-tb"}, Image: suite.nodeImage, LogDir: u.dir}
	c := clustertest.New(t, options)
	api{must(corev1client.NewForConfig(c.RESTConfig))}.expectUsable(1)
	Expect(os.ReadFile(c.Kubeconfig)).To(ContainSubstring("kind-" + c.Name))

	t.failed = failed
	for _, do := range t.cleanUps {
		do()
	}
	Expect(containersOf(c.Name)).To(BeEmpty())
	Expect(u.kubeconfig).NotTo(BeAnExistingFile())
	if log := filepath.Join(u.dir, c.Name+"-logs", c.Name+"-control-plane", "kubelet.log"); failed {
		Expect(os.ReadFile(log)).To(ContainSubstring("kubelet"))
	} else {
		Expect(log).NotTo(BeAnExistingFile())
	}
},
	Entry("with its logs saved, after a failure", true),
	Entry("with none, after a pass", Label("full"), false),
)
