//go:build e2e

package e2e

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// testCluster is a cluster that specs change, with the user who owns it.
type testCluster struct {
	user
	name string
}

// configWith returns a config, given its nodes in YAML's flow style.
func (c testCluster) configWith(nodes ...string) string {
	return header + "name: " + c.name + "\nnodes:\n- " + strings.Join(nodes, "\n- ") + "\n"
}

func applyArgs(flags ...string) []string { return append([]string{"apply", "--config", "-"}, flags...) }

func (c testCluster) apply(config string, flags ...string) result {
	GinkgoHelper()
	return c.typing(config).mustRun(applyArgs(flags...)...)
}

// failApply returns the error output of an apply that must fail.
func (u user) failApply(config string, flags ...string) string {
	GinkgoHelper()
	return u.typing(config).mustFail(applyArgs(flags...)...)
}

// killApplyAt kills apply as soon as it begins a step.
func (c testCluster) killApplyAt(step, config string, flags ...string) {
	GinkgoHelper()
	session := c.typing(config).start(applyArgs(flags...)...)
	Eventually(session.Err).WithPolling(watchClosely).Should(gbytes.Say("• " + step))
	Expect(finish(session.Kill()).Status).NotTo(BeZero())
}

func (c testCluster) status() cluster.Status {
	GinkgoHelper()
	r := c.run("status", "-n", c.name, "-o", "json")
	status := decoded[cluster.Status](r)
	if status.Healthy {
		Expect(r.Status).To(BeZero())
	} else {
		Expect(r.Status).To(Equal(1))
	}
	return status
}

// expectWell checks what holds for every distribution and provider.
func (c testCluster) expectWell(controlPlanes, workers int) api {
	GinkgoHelper()
	status := c.status()
	Expect(status.Problems).To(BeEmpty())
	Expect(status.Etcd).To(HaveLen(controlPlanes))
	k := c.api(c.name)
	k.expectUsable(controlPlanes + workers)
	k.expectNoTokens()
	return k
}

// expectHealthy does not wait: the command before it has promised as much. It checks etcd by other means too.
func (c testCluster) expectHealthy(controlPlanes, workers int) {
	GinkgoHelper()
	status := c.status()
	Expect(status.Problems).To(BeEmpty())
	Expect(status.Nodes).To(And(HaveLen(controlPlanes+workers), HaveEach(HaveField("Ready", true))))
	Expect(status.Etcd).To(HaveLen(controlPlanes))
	voting := And(ContainSubstring(", started,"), HaveSuffix("false"))
	Expect(c.etcdMembers(status.Nodes[0].Name)).To(And(HaveLen(controlPlanes), HaveEach(voting)))
	Expect(containersOf(c.name)).To(HaveLen(controlPlanes + workers + 1))
	k := c.api(c.name)
	Expect(k.systemSecrets()).To(BeEmpty(), "no token may be left")
	k.expectUsable(controlPlanes + workers)
}

func (u user) etcdMembers(node string) []string {
	GinkgoHelper()
	return strings.Split(u.onNode(node, `crictl exec "$(crictl ps --quiet --name etcd)" etcdctl member list \
		--cacert /etc/kubernetes/pki/etcd/ca.crt --cert /etc/kubernetes/pki/etcd/peer.crt \
		--key /etc/kubernetes/pki/etcd/peer.key`), "\n")
}

// fingerprint changes when a container is made, started or stopped, or the record is written.
func (c testCluster) fingerprint() string {
	GinkgoHelper()
	nodes := c.mustRun("get", "nodes", "-n", c.name).lines()
	return inspect("{{.Id}} {{.State.StartedAt}} {{.State.Status}}", nodes...) +
		c.onNode(nodes[0], "cat /etc/kindlike/cluster.json")
}
