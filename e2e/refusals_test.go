//go:build e2e

package e2e

import (
	"bytes"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

func refusePrivileged(_ string, body []byte) string {
	if bytes.Contains(body, []byte(`"Privileged":true`)) {
		return "authorization denied by plugin policy"
	}
	return ""
}

var _ = Describe("Create refuses, with the cause and the remedy, and leaves nothing behind:", func() {
	var (
		u    user
		name string
	)
	BeforeEach(func() {
		u, name = newUser(), clusterName("refused")
		before := inventory()
		DeferCleanup(func() {
			Expect(inventory()).To(ConsistOf(before))
			Expect(u.kubeconfigText()).NotTo(ContainSubstring("kind-"))
		})
	})

	It("an image that cannot be pulled", func() {
		Expect(u.failCreate(name, "--image", "127.0.0.1:1/none:v1")).To(ContainSubstring("cannot pull"))
	})

	It("a kubeconfig that it may not write", func() {
		path := filepath.Join(u.dir, "read-only")
		Expect(os.WriteFile(path, nil, 0o444)).To(Succeed())
		u = u.unprivileged()
		Expect(u.failCreate(name, "--kubeconfig", path)).To(containAll(path, "permission denied", "--kubeconfig"))
		Expect(u.failCreate(name, "--kubeconfig", "/usr/kindlike/config")).To(containAll("writing in /usr", "--kubeconfig"))
	})

	It("a node's name that another container has", func() {
		other := docker("create", "--name", name+"-worker", "--network", "none", suite.nodeImage)
		Expect(u.failCreate(name, "--workers", "1")).To(containAll(name+"-worker already exists", "another name"))
		docker("rm", other)
	})

	It("no permission on the engine's socket", func() {
		said := u.unprivileged().with(gatedEngine(0, allowAll)).failCreate(name)
		Expect(said).To(containAll("no permission", "usermod -aG docker"))
	})

	It("an engine that will not start privileged containers", func() {
		said := u.with(gatedEngine(0o600, refusePrivileged)).failCreate(name)
		Expect(said).To(containAll("refuses to start privileged containers", "policy"))
	})

	It("such an engine, before building an image for it", func() {
		said := u.with(gatedEngine(0o600, refusePrivileged)).failCreate(name, "--kubernetes-version", "1.34.0")
		Expect(said).To(ContainSubstring("refuses to start privileged containers"))
		Expect(said).NotTo(ContainSubstring("Building"))
	})
})
