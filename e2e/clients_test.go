//go:build e2e

package e2e

import (
	"os"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

var _ = Describe("Other clients", func() {
	It("create from a container that has only the engine's socket, with the longest name there is", Label("full"), func() {
		name := clusterName(strings.Repeat("n", 43))
		said := docker("run", "--rm", "--name", prefix+"-client", "--network", "none", "--entrypoint", "bash",
			"--volume", suite.binary+":/kindlike:ro", "--volume", engineSocket()+":/var/run/docker.sock",
			"--env", "KIND_EXPERIMENTAL_DOCKER_NETWORK="+suite.network,
			suite.nodeImage, "-c", `/kindlike create cluster --name "$1" --source "$2" 2>&1`, "bash", name, suite.source)
		Expect(said).To(containAll("cannot be reached from here", "Created the cluster"))

		u := newUser()
		u.mustRun("export", "kubeconfig", "--name", name)
		u.api(name).expectUsable(1)
	})

	It("get the addresses of no other cluster, even a stopped one", func() {
		u, name := newUser(), clusterName("addresses")
		address := func() string {
			u.create(name, "--no-wait")
			nodes := decoded[[]cluster.Node](u.mustRun("get", "nodes", "--name", name, "-o", "json"))
			u.mustRun("delete", "cluster", "--name", name)
			return nodes[0].Address
		}
		usual := address()
		stopped := docker("create", "--name", prefix+"-stopped", "--network", suite.network, "--ip", usual, suite.nodeImage)
		DeferCleanup(removeContainers, []string{stopped})
		Expect(address()).NotTo(Equal(usual))
	})

	It("do the same from Go", func(ctx SpecContext) {
		GinkgoT().Setenv("KIND_EXPERIMENTAL_DOCKER_NETWORK", suite.network)
		u, name := newUser(), clusterName("go")
		var manager cluster.Manager
		options := cluster.CreateOptions{Image: suite.nodeImage, Kubeconfig: os.DevNull}
		Expect(manager.Create(ctx, &config.Cluster{Name: name}, options)).To(Succeed())
		Expect(manager.Create(ctx, &config.Cluster{Name: name}, options)).To(MatchError(cluster.ErrExists))

		kubeconfig, err := manager.Kubeconfig(ctx, name, cluster.KubeconfigOptions{})
		Expect(err).NotTo(HaveOccurred())
		Expect(os.WriteFile(u.kubeconfig, kubeconfig, 0o600)).To(Succeed())
		u.api(name).expectUsable(1)
		err = manager.Exec(ctx, name+"-control-plane", cluster.Command{Args: []string{"false"}})
		Expect(err).To(Equal(&cluster.ExitError{Code: 1}))

		Expect(manager.Delete(ctx, name, cluster.DeleteOptions{Kubeconfig: os.DevNull})).To(Succeed())
		Expect(manager.Kubeconfig(ctx, name, cluster.KubeconfigOptions{})).Error().To(MatchError(cluster.ErrNotFound))
	})
})
