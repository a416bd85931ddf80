//go:build e2e

package e2e

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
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
})
