//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

const repairConfig = `kind: Cluster
apiVersion: kindlike/v1alpha1
networking: {dnsSearch: [repair.invalid]}
nodes:
- role: control-plane
- role: worker
  extraMounts:
  - {hostPath: mounted/containerd, containerPath: /etc/containerd}
  - {hostPath: mounted/resolv.conf, containerPath: /etc/resolv.conf, readOnly: true}
  - {hostPath: mounted/machine-id, containerPath: /etc/machine-id}
`

// freezeAProcess leaves what runc does when it is ended while it starts a pod.
const freezeAProcess = `group=/sys/fs/cgroup/freezer/stuck; mkdir $group
setsid sleep 600 >/dev/null 2>&1 </dev/null &
echo $! >$group/cgroup.procs; echo FROZEN >$group/freezer.state`

var _ = Describe("A cluster whose containers are tampered with", Label("full"), Ordered, func() {
	var (
		c                              testCluster
		controlPlane, worker, balancer string
		mounted                        map[string]string
	)
	BeforeAll(func() {
		c = testCluster{newUser(), clusterName("repair")}
		controlPlane, worker, balancer = c.name+"-control-plane", c.name+"-worker", c.name+"-external-load-balancer"
		const path = "/etc/containerd/config.toml"
		own := docker("run", "--rm", "--network", "none", "--entrypoint", "cat", suite.nodeImage, path)
		mounted = map[string]string{
			"containerd/config.toml": strings.Replace(own, `snapshotter = "overlayfs"`, `snapshotter = "the user's"`, 1),
			"resolv.conf":            "nameserver 127.0.0.11\nsearch users.invalid\n",
			"machine-id":             "",
		}
		for name, content := range mounted {
			c.write("mounted/"+name, content)
		}
		c.with("KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER=overlayfs").typing(repairConfig).create(c.name, "--config", "-")
	})
	start := func() {
		GinkgoHelper()
		c.mustRun("start", "cluster", "--name", c.name)
		Expect(c.status().Problems).To(BeEmpty())
	}
	addresses := func() string {
		return inspect("{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", controlPlane, worker, balancer)
	}
	expectMountsUntouched := func() {
		GinkgoHelper()
		for name, content := range mounted {
			Expect(os.ReadFile(filepath.Join(c.dir, "mounted", name))).To(BeEquivalentTo(content), name)
		}
		Expect(os.ReadDir(filepath.Join(c.dir, "mounted/containerd"))).To(HaveLen(1))
	}
	needFreezer := func() {
		if docker("info", "--format", "{{.CgroupVersion}}") != "1" {
			Skip("only cgroup v1 has a freezer that outlasts SIGKILL")
		}
	}

	It("gives a node its settings, and leaves the user's mounted files alone", func() {
		expectMountsUntouched()
		Expect(c.onNode(worker, "cat /etc/containerd/config.toml /etc/resolv.conf")).To(
			containAll(`snapshotter = "overlayfs"`, "search repair.invalid"))
		Expect(c.onNode(worker, "cat /etc/machine-id")).To(HaveLen(32))
	})

	It("refuses a mount that it would add to", func() {
		config := strings.Replace(repairConfig, "/etc/containerd", "/etc/cni/net.d", 1)
		other := clusterName("repair-refused")
		Expect(c.failCreateFrom(other, config)).To(
			containAll("<stdin>:8: nodes[1].extraMounts[0].containerPath: covers", "disableDefaultCNI"))
		Expect(containersOf(other)).To(BeEmpty())
	})

	It("gives reconnected containers their addresses and routes back", func() {
		before, id := addresses(), c.onNode(worker, "cat /etc/machine-id")
		all := strings.Fields(before)
		for _, name := range []string{controlPlane, worker, balancer} {
			docker("network", "disconnect", suite.network, name)
		}
		docker("network", "connect", "--ip", all[0], suite.network, controlPlane)
		docker("network", "connect", suite.network, worker)
		start()
		Expect(addresses()).To(Equal(before))
		c.api(c.name).expectTrafficBetween(controlPlane, worker)
		Expect(c.onNode(worker, "cat /etc/machine-id")).To(Equal(id))
		expectMountsUntouched()
	})

	It("makes a lost API load balancer again, where its clients expect it", func() {
		before, port := addresses(), docker("port", balancer)
		docker("rm", "--force", balancer)
		Expect(c.mustRun("get", "clusters").lines()).To(ContainElement(c.name))
		Expect(c.mustRun("get", "nodes", "--name", c.name).lines()).To(Equal([]string{controlPlane, worker}))
		Expect(c.onNode(worker, "hostname")).To(Equal(worker))
		start()
		Expect(addresses()).To(Equal(before))
		Expect(docker("port", balancer)).To(Equal(port))
		Expect(c.onNode(worker, "getent hosts host.kindlike.internal")).NotTo(BeEmpty())
	})

	It("starts a node whose stop was cut off in a shutdown that hangs", func() {
		const unit = "systemd-run --property=TimeoutStopSec=infinity --property=ExecStop=%q sleep infinity"
		c.onNode(worker, fmt.Sprintf(unit, "/bin/sh -c 'touch /run/halting; sleep infinity'"))
		session := c.start("stop", "node", worker, "--name", c.name)
		Eventually(func() int { return c.run("exec", worker, "--", "test", "-e", "/run/halting").Status }).Should(BeZero())
		Expect(finish(session.Interrupt()).Status).NotTo(BeZero())
		start()
		Expect(c.onNode(worker, "systemctl is-active kubelet")).To(Equal("active"))
	})

	It("stops and deletes nodes that have a frozen cgroup, with no API load balancer", func() {
		needFreezer()
		c.onNode(worker, freezeAProcess)
		c.onNode(controlPlane, freezeAProcess)
		c.mustRun("stop", "node", worker, "--name", c.name, "--kill")
		Expect(inspect("{{.State.Status}}", worker)).To(Equal("exited"))
		Expect(c.onNode(controlPlane, "cat /sys/fs/cgroup/freezer/stuck/freezer.state")).To(Equal("FROZEN"))
		docker("rm", "--force", balancer)
		c.mustRun("delete", "cluster", "--name", c.name)
		Expect(containersOf(c.name)).To(BeEmpty())
		Expect(docker("ps", "--all", "--quiet", "--filter", "label=kindlike.tool-for-cluster="+c.name)).To(BeEmpty())
	})
})
