//go:build e2e

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kindlike/kindlike/pkg/cluster"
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

var _ = DescribeTableSubtree("A Go test", Ordered, func(failed bool) {
	var (
		u            user
		t            *usersTest
		c            *clustertest.Cluster
		manager      cluster.Manager
		firstAddress string
	)
	address := func(name string) string {
		return decoded[[]cluster.Node](u.mustRun("get", "nodes", "--name", name, "-o", "json"))[0].Address
	}
	create := func(ctx context.Context) error {
		options := cluster.CreateOptions{Image: suite.nodeImage, Kubeconfig: os.DevNull, NoWait: true}
		return manager.Create(ctx, &config.Cluster{Name: c.Name}, options)
	}
	BeforeAll(func() {
		u = newUser()
		GinkgoT().Setenv("KIND_EXPERIMENTAL_DOCKER_NETWORK", suite.network)
		GinkgoT().Setenv("KUBECONFIG", u.kubeconfig)
		t = &usersTest{TB: GinkgoTB()}
		desired := &config.Cluster{Name: prefix + "-tb"}
		c = clustertest.New(t, clustertest.Options{Config: desired, Image: suite.nodeImage, LogDir: u.dir})
		DeferCleanup(func() { removeContainers(containersOf(c.Name)) })
		firstAddress = address(c.Name)
	})

	It("gets a usable cluster", func() {
		api{must(corev1client.NewForConfig(c.RESTConfig))}.expectUsable(1)
		Expect(os.ReadFile(c.Kubeconfig)).To(ContainSubstring("kind-" + c.Name))
	})

	It("manages the cluster through the Go API", func(ctx SpecContext) {
		Expect(create(ctx)).To(MatchError(cluster.ErrExists))
		other := newUser()
		other.write("kubeconfig", string(must(manager.Kubeconfig(ctx, c.Name, cluster.KubeconfigOptions{}))))
		Expect(other.api(c.Name).nodes()).To(HaveLen(1))
		err := manager.Exec(ctx, c.Name+"-control-plane", cluster.Command{Args: []string{"false"}})
		Expect(err).To(Equal(&cluster.ExitError{Code: 1}))
	})

	It("has the cluster deleted when it ends, and the logs saved only if it failed", func() {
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
	})

	// Addresses follow from the cluster's name, so this create would otherwise get the first one again.
	It("creates the cluster again, avoiding the address of a stopped container", func(ctx SpecContext) {
		stopped := docker("create", "--name", prefix+"-stopped", "--network", suite.network, "--ip", firstAddress,
			suite.nodeImage)
		DeferCleanup(removeContainers, []string{stopped})
		Expect(create(ctx)).To(Succeed())
		Expect(address(c.Name)).NotTo(Equal(firstAddress))
		Expect(manager.Delete(ctx, c.Name, cluster.DeleteOptions{Kubeconfig: os.DevNull})).To(Succeed())
		Expect(manager.Kubeconfig(ctx, c.Name, cluster.KubeconfigOptions{})).Error().To(MatchError(cluster.ErrNotFound))
	})
},
	Entry("that fails", true),
	Entry("that passes", Label("full"), false),
)
