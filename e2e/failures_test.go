//go:build e2e

package e2e

import (
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
)

var _ = Describe("A create that goes wrong", func() {
	var (
		u    user
		name string
	)
	BeforeEach(func() { u, name = newUser(), clusterName("failing") })

	// leavesNothing checks that the engine and the kubeconfig are the same after run as before.
	leavesNothing := func(run func()) {
		GinkgoHelper()
		before := inventory()
		run()
		Expect(inventory()).To(ConsistOf(before))
		Expect(u.kubeconfigText()).NotTo(ContainSubstring(name))
	}
	startUntil := func(step string, flags ...string) *gexec.Session {
		session := u.start(createArgs(name, flags...)...)
		Eventually(session.Err).WithPolling(watchClosely).Should(gbytes.Say(step))
		return session
	}

	It("names the node, the command and its output", func() {
		image := variantImage("bad-kubeadm", "/usr/bin/kubeadm", "echo 'the disk is on fire' >&2; exit 3")
		leavesNothing(func() {
			Expect(u.failCreate(name, "--image", image)).To(containAll(
				"on node "+name+"-control-plane", "exit status 3", "kubeadm init phase", "| the disk is on fire"))
		})
	})

	It("quotes the journal of a service that fails", func() {
		const unit = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo Error: this kubelet is broken; exit 1'\n" +
			"[Install]\nWantedBy=multi-user.target\n"
		image := imageWithFile("bad-kubelet", "/etc/systemd/system/kubelet.service", unit, 0o644)
		leavesNothing(func() {
			Expect(u.failCreate(name, "--image", image)).To(containAll(
				"on node "+name+"-control-plane", "Errors in the journal of kubelet", "| Error: this kubelet is broken"))
		})
	})

	// Which step is cut off depends on the machine: an engine may wait many seconds for its disk.
	It("gives up at its timeout", func() {
		image := variantImage("idle-kubelet", "/usr/bin/kubelet", "exec sleep infinity")
		leavesNothing(func() {
			said := u.failCreate(name, "--image", image, "--timeout", "5s")
			Expect(said).To(containAll("timed out after 5s", "raise --timeout"))
		})
	})

	It("quotes the console of a node that does not boot", func() {
		image := variantImage("bad-init", "/usr/lib/systemd/systemd", "echo 'no init today'; exit 1")
		leavesNothing(func() {
			Expect(u.failCreate(name, "--image", image)).To(containAll(name+"-control-plane stopped", "| no init today"))
		})
	})

	It("notices a node that dies", func() {
		leavesNothing(func() {
			session := startUntil("Starting the control plane", "--workers", "1")
			docker("kill", name+"-worker")
			Expect(finish(session)).To(failWith(name + "-worker stopped"))
		})
	})

	It("keeps the nodes with --retain", func() {
		image := variantImage("bad-kubeadm", "/usr/bin/kubeadm", "exit 3")
		leavesNothing(func() {
			Expect(u.failCreate(name, "--image", image, "--retain")).To(ContainSubstring("delete cluster --name " + name))
			Expect(u.onNode(name+"-control-plane", "cat /kind/kubeadm.conf")).To(ContainSubstring("clusterName: " + name))
			u.mustRun("delete", "clusters", name)
		})
	})

	It("says nothing with --quiet", func() {
		leavesNothing(func() { Expect(u.failCreate(name, "--timeout", "1ms", "-q")).To(BeEmpty()) })
	})

	for _, step := range []string{"Creating nodes", "Booting nodes", "Installing network"} {
		It("removes what it made after Ctrl-C during "+step, func() {
			leavesNothing(func() {
				interrupted := finish(startUntil(step, "--workers", "1").Signal(syscall.SIGINT))
				Expect(interrupted).To(failWith("interrupted"))
			})
		})

		It("is cleared by delete after kill -9 during "+step, func() {
			leavesNothing(func() {
				session := startUntil(step, "--workers", "1")
				Eventually(containersOf).WithArguments(name).WithPolling(watchClosely).ShouldNot(BeEmpty())
				finish(session.Kill())
				u.mustRun("delete", "cluster", "--name", name)
			})
		})
	}
})
