//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
)

// noUpstream points at a port where nothing listens.
var noUpstream = []string{
	"KINDLIKE_SOURCE=", "KINDLIKE_FILE_MIRROR=http://127.0.0.1:1", "KINDLIKE_REGISTRY_MIRROR=http://127.0.0.1:1",
}

func cacheDir() string {
	return cmp.Or(os.Getenv("KINDLIKE_CACHE_DIR"), filepath.Join(must(os.UserCacheDir()), "kindlike"))
}

// suiteBundle returns the directory of the bundle that the suite's node image was built from.
func suiteBundle() string {
	version, _, _ := strings.Cut(strings.TrimPrefix(suite.nodeImage, "kindlike/node:"), "-")
	name := "kubeadm-" + version + "-" + runtime.GOARCH + "-" + suite.source + "-*"
	pattern := filepath.Join(cacheDir(), "bundles", name, "bundle.json")
	if len(must(filepath.Glob(pattern))) == 0 {
		// The image has outlived the cache.
		docker("rmi", suite.nodeImage)
		newUser().mustRun("build", "node-image")
	}
	return filepath.Dir(slices.MaxFunc(must(filepath.Glob(pattern)), func(a, b string) int {
		return must(os.Stat(a)).ModTime().Compare(must(os.Stat(b)).ModTime())
	}))
}

func builtImages() []string {
	return strings.Fields(docker("images", "--format", "{{.Repository}}:{{.Tag}}", "kindlike/*"))
}

// removeNewImagesLater keeps images made of test files from being taken for the real ones.
func removeNewImagesLater() {
	before := builtImages()
	DeferCleanup(func() {
		for _, image := range builtImages() {
			if !slices.Contains(before, image) {
				docker("rmi", image)
			}
		}
	})
}

var _ = Describe("A node image from upstream's releases", Label("full"), Ordered, func() {
	const kubelet = "/kubelet"
	var (
		server *upstream
		u      user
		build  = []string{"build", "node-image", "--kubernetes-version", "1.34.3"}
	)
	BeforeAll(func() {
		needPackages()
		server = newUpstream(suiteBundle())
		for _, image := range builtImages() {
			if strings.Contains(image, ":v1.34.3-release-") {
				docker("rmi", image)
			}
		}
		removeNewImagesLater()
		// This user is not root, and has no binary to run: only the engine.
		u = newUser().unprivileged().with(server.env()...).
			with(gatedEngine(0o666, allowAll), "PATH=/nonexistent", "XDG_CACHE_HOME=", "KINDLIKE_CACHE_DIR=")
	})
	AfterEach(func() { server.SetTamper(nil) })

	It("is refused for a version that was never released", func() {
		said := u.mustFail("build", "node-image", "--kubernetes-version", "1.34.99")
		Expect(said).To(ContainSubstring("no release of Kubernetes v1.34.99"))
	})

	It("does not turn to packages after a download that breaks off", func() {
		server.SetTamper(func(_ http.ResponseWriter, r *http.Request, _ []byte) bool {
			if strings.HasSuffix(r.URL.Path, kubelet) {
				panic(http.ErrAbortHandler)
			}
			return false
		})
		said := u.mustFail(build...)
		Expect(said).NotTo(ContainSubstring("packages"))
		Expect(said).To(containAll(kubelet+" broke off", "resume"))
	})

	It("refuses a file that does not match its checksum", func() {
		server.SetTamper(func(w http.ResponseWriter, r *http.Request, _ []byte) bool {
			if strings.HasSuffix(r.URL.Path, kubelet) {
				_, _ = w.Write([]byte("something else"))
			}
			return strings.HasSuffix(r.URL.Path, kubelet)
		})
		Expect(u.mustFail(build...)).To(containAll(kubelet+" has the SHA-256 checksum", "discarded"))
	})

	It("resumes after Ctrl-C, and is built once by two runs that share the cache", func() {
		const firstPart = 1 << 20
		server.SetTamper(func(w http.ResponseWriter, r *http.Request, content []byte) bool {
			if !strings.HasSuffix(r.URL.Path, kubelet) {
				return false
			}
			w.Header().Set("Content-Length", fmt.Sprint(len(content)))
			_, _ = w.Write(content[:firstPart])
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			return true
		})
		sum := string(server.File("/dl.k8s.io/release/v1.34.3/bin/linux/" + runtime.GOARCH + kubelet + ".sha256"))
		session := u.start(build...)
		partial := filepath.Join(u.dir, ".cache/kindlike/downloads", sum+".partial")
		Eventually(os.Stat).WithArguments(partial).Should(HaveField("Size()", int64(firstPart)))
		Expect(finish(session.Signal(syscall.SIGINT)).Stderr).To(ContainSubstring("interrupted"))

		var requests, resumed atomic.Int32
		server.SetTamper(func(_ http.ResponseWriter, r *http.Request, _ []byte) bool {
			if strings.HasSuffix(r.URL.Path, kubelet) {
				requests.Add(1)
				if r.Header.Get("Range") == fmt.Sprintf("bytes=%d-", firstPart) {
					resumed.Add(1)
				}
			}
			return false
		})
		sessions := []*gexec.Session{u.start(build...), u.start(build...)}
		first, second := finish(sessions[0]), finish(sessions[1])
		built := And(HaveField("Status", 0), HaveField("Stdout", HavePrefix("kindlike/node:v1.34.3-release-")))
		Expect([]result{first, second}).To(HaveEach(built))
		Expect(strings.Count(first.Stderr+second.Stderr, "✓ Assembling the node image")).To(Equal(1))
		Expect([]int32{requests.Load(), resumed.Load()}).To(HaveEach(int32(1)))
	})

	It("makes a usable cluster, with no network", func() {
		name := clusterName("release")
		u.with(noUpstream...).create(name, "--kubernetes-version", "1.34.3", "--workers", "1")
		Expect(inspect("{{.Config.Image}}", name+"-worker")).To(ContainSubstring("-release-"))
		k := u.api(name)
		k.expectUsable(2)
		files := strings.Fields(k.runPod(pod("", "ls -A /")))
		Expect(files).To(And(ContainElement("layered"), Not(ContainElement(HaveSuffix("deleted")))))
	})
})

var _ = Describe("Without upstream", func() {
	BeforeEach(needPackages)

	It("a build turns to packages, and says so", func() {
		u := newUser().with(noUpstream...)
		session := u.with("KINDLIKE_CACHE_DIR="+u.dir).start("build", "node-image", "--kubernetes-version", "1.33.2")
		Eventually(session.Err).Should(gbytes.Say("(?s)from packages, because upstream cannot be reached.*from conda-forge"))
		Expect(finish(session.Signal(syscall.SIGINT)).Status).To(Equal(1))
	})

	It("a pinned source is kept to", func() {
		u := newUser().with(noUpstream...)
		said := u.mustFail("build", "node-image", "--kubernetes-version", "1.33.2", "--source", "release")
		Expect(said).To(ContainSubstring("upstream cannot be reached"))
		Expect(said).NotTo(ContainSubstring("conda-forge"))
	})

	It("a version that only upstream has is refused", func() {
		Expect(newUser().with(noUpstream...).mustFail("build", "node-image", "--kubernetes-version", "1.36.0")).
			To(containAll("upstream cannot be reached", "1.30 to 1.34"))
	})

	It("the image built earlier is found, even with an empty cache", func() {
		u := newUser().with(noUpstream...)
		image := u.with("KINDLIKE_CACHE_DIR="+u.dir).mustRun("build", "node-image", "--kubernetes-version", "1.34.3").line()
		Expect(image).To(Equal(suite.nodeImage))
	})
})

var _ = Describe("A node image from a directory", Label("full"), func() {
	It("leaves nothing after kill -9 and delete, is checked, and is rebuilt when the checksums change", func() {
		removeNewImagesLater()
		u, image := newUser(), prefix+"/custom:v1"
		bundle := filepath.Join(u.dir, "my bundle")
		host("cp", "-r", suiteBundle(), bundle)
		build := []string{"build", "node-image", "--source", bundle, "--image", image}

		before := inventory()
		killed := u.start(build...)
		Eventually(func() string {
			return docker("ps", "--format", "{{.Command}}", "--no-trunc", "--filter", "name=kindlike-scratch")
		}).Should(ContainSubstring("preload"))
		finish(killed.Kill())
		u.mustRun("delete", "cluster", "--name", prefix+"-never-made")
		Expect(inventory()).To(ConsistOf(before))

		Expect(u.mustRun(build...).line()).To(Equal(image))
		DeferCleanup(func() { docker("rmi", image) })
		Expect(u.mustRun(build...).Stderr).To(BeEmpty())

		Expect(os.WriteFile(filepath.Join(bundle, "bin/kubectl"), []byte("#!/bin/sh\necho my own\n"), 0o755)).To(Succeed())
		said := u.mustFail(build...)
		Expect(said).To(ContainSubstring("does not match bin/kubectl"))
		_, remedy, _ := strings.Cut(said, "run this in it: ")
		host("sh", "-c", `cd "$1" && `+remedy, "sh", bundle)
		u.mustRun(build...)
		Expect(docker("run", "--rm", "--network", "none", "--entrypoint", "kubectl", image)).To(Equal("my own"))
	})
})

var _ = DescribeTable("Every version from packages makes a usable cluster", Label("full"),
	func(version, full string) {
		needPackages()
		u, name := newUser(), clusterName("version")
		u.create(name, "--kubernetes-version", version, "--control-planes", "2", "--workers", "1", "--timeout", "10m")
		k := u.api(name)
		k.expectUsable(3)
		k.expectNoRestarts()
		Expect(k.nodes()).To(HaveEach(HaveField("Status.NodeInfo.KubeletVersion", full)))
	},
	Entry(nil, "1.30", "v1.30.3"), Entry(nil, "1.31", "v1.31.4"),
	Entry(nil, "1.32", "v1.32.3"), Entry(nil, "1.33", "v1.33.4"),
)
