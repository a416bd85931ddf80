//go:build e2e

package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"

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

	DescribeTable("a bad name",
		func(name, remedy string) {
			Expect(u.mustFail("create", "cluster", "--name="+name)).To(containAll(name, remedy))
		},
		Entry("with capitals", "Demo", "lower-case"),
		Entry("with an underscore", "a_b", "lower-case"),
		Entry("with a leading dash", "-a", "at each end"),
		Entry("with two dots", "a..b", "both sides of each '.'"),
		Entry("that makes a node's name too long", strings.Repeat("a", 50), "at most 49"),
	)

	DescribeTable("a flag that cannot be honoured",
		func(flags, said string) {
			Expect(u.failCreate(name, strings.Fields(flags)...)).To(ContainSubstring(said))
		},
		Entry("too old a version", "--kubernetes-version 1.29.4", "1.30"),
		Entry("a version that the source lacks", "--source packages --kubernetes-version 1.36", "1.30 to 1.34"),
		Entry("an image and a version", "--image x --kubernetes-version 1.34", "either"),
		Entry("a source that is no bundle", "--source pakages", "not a bundle"),
		Entry("an image that cannot be pulled", "--image 127.0.0.1:1/none:v1", "cannot pull"),
	)

	It("a kubeconfig that it may not write", func() {
		path := filepath.Join(u.dir, "read-only")
		Expect(os.WriteFile(path, nil, 0o444)).To(Succeed())
		u = u.unprivileged()
		Expect(u.failCreate(name, "--kubeconfig", path)).To(containAll(path, "permission denied", "--kubeconfig"))
		Expect(u.failCreate(name, "--kubeconfig", "/usr/kindlike/config")).To(containAll("writing in /usr", "--kubeconfig"))
	})

	It("a kubeconfig that it does not understand", func() {
		Expect(os.WriteFile(u.kubeconfig, []byte("clusters: [oops"), 0o600)).To(Succeed())
		Expect(u.failCreate(name)).To(containAll(u.kubeconfig, "not a valid kubeconfig"))
		Expect(u.kubeconfigText()).To(Equal("clusters: [oops"))
	})

	It("a node's name that another container has", func() {
		other := docker("create", "--name", name+"-worker", "--network", "none", suite.nodeImage)
		Expect(u.failCreate(name, "--workers", "1")).To(containAll(name+"-worker already exists", "another name"))
		docker("rm", other)
	})

	It("no engine", func() {
		socket := "unix://" + filepath.Join(u.dir, "none.sock")
		said := u.with("DOCKER_HOST=" + socket).failCreate(name)
		Expect(said).To(containAll("no Docker engine answers at "+socket, "start Docker"))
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
