//go:build e2e

package e2e

import (
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
)

const unknownFlag = `kind: Cluster
apiVersion: kindlike/v1alpha1
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  apiServer: {extraArgs: {no-such-flag: "1"}}
`

var _ = Describe("A control plane that keeps crashing", Label("full"), func() {
	var (
		u          user
		name, node string
	)
	BeforeEach(func() {
		u, name = newUser(), clusterName("crashing")
		node = name + "-control-plane"
	})

	It("is quoted after Ctrl-C", func() {
		session := u.typing(unknownFlag).start(createArgs(name, "--config", "-")...)
		Eventually(session.Err).WithPolling(watchClosely).Should(gbytes.Say("kube-apiserver has exited"))
		Expect(finish(session.Signal(syscall.SIGINT)).Stderr).To(
			MatchRegexp(`(?s)ERROR: .*\| Error: unknown flag: --no-such-flag`))
		Expect(containersOf(name)).To(BeEmpty())
	})

	It("ends a start, does not hold up a stop, and starts once it is mended", func() {
		const key = "/etc/kubernetes/pki/apiserver.key"
		u.create(name)
		u.onNode(node, "mv "+key+" /root/")
		u.mustRun("stop", "cluster", "--name", name)
		Expect(u.failCreate(name)).To(containAll("already exist", "start cluster --name "+name))

		Expect(u.mustFail("start", "cluster", "--name", name)).To(
			containAll("ERROR: kube-apiserver has exited 3 times on node "+node, key+": no such file"))
		u.mustRun("stop", "cluster", "--name", name)
		Expect(u.mustFail("start", "cluster", "--name", name)).To(ContainSubstring(key + ": no such file"))

		u.onNode(node, "mv /root/apiserver.key "+key)
		u.mustRun("start", "cluster", "--name", name)
	})
})
