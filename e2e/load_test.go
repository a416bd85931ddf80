//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
)

const bulkSize = 20 << 20

// bulkyBase is busybox with a large layer, which a second load must not send again.
var bulkyBase = sync.OnceValue(func() v1.Image {
	base := must(tarball.ImageFromPath(filepath.Join(suiteBundle(), "images", "busybox.tar"), nil))
	return must(mutate.AppendLayers(base, must(random.Layer(bulkSize, types.DockerLayer))))
})

func imageSaying(words string) v1.Image {
	return must(mutate.AppendLayers(bulkyBase(), layerOf(map[string][]byte{"words": []byte(words)})))
}

func dockerArchive(tag string, image v1.Image) string {
	var archive bytes.Buffer
	Expect(tarball.Write(must(name.NewTag(tag)), image, &archive)).To(Succeed())
	return archive.String()
}

// loadImage loads an image from imageSaying through standard input.
func (u user) loadImage(tag, words string, flags ...string) {
	GinkgoHelper()
	u.typing(dockerArchive(tag, imageSaying(words))).mustRun(append([]string{"load", "image-archive", "-"}, flags...)...)
}

// putInEngine returns the image's ID.
func putInEngine(tag, words string) string {
	path := filepath.Join(GinkgoT().TempDir(), "image.tar")
	Expect(os.WriteFile(path, []byte(dockerArchive(tag, imageSaying(words))), 0o644)).To(Succeed())
	docker("load", "--input", path)
	id := inspect("{{.Id}}", tag)
	DeferCleanup(func() { docker("rmi", "--force", id) })
	return id
}

// outputOf runs an image from imageSaying.
func (a api) outputOf(image, node string) string {
	GinkgoHelper()
	p := pod(node, "cat /words")
	p.Spec.Containers[0].Image, p.Spec.Containers[0].ImagePullPolicy = image, corev1.PullIfNotPresent
	return a.runPod(p)
}

func loadSpecs(shared *sharedCluster) {
	var (
		u                             user
		k                             api
		cluster, controlPlane, worker string
	)
	BeforeAll(func() {
		cluster, controlPlane, worker = shared.name, shared.controlPlane, shared.worker
		u = shared.with("KIND_CLUSTER_NAME=" + cluster)
		k = u.api(cluster)
	})
	bytesWritten := func(node string) int {
		return must(strconv.Atoi(u.onNode(node, `awk '$1 == "wchar:" {print $2}' /proc/"$(pidof containerd)"/io`)))
	}

	It("sends the engine's image to the nodes asked for, then only what each lacks, with no temporary file", func() {
		const image = prefix + "/app:v1"
		u := u.with("TMPDIR=/nonexistent")
		putInEngine(image, "first")
		Expect(u.mustRun("load", "docker-image", image, "--nodes", worker).Stdout).To(BeEmpty())
		Expect(k.outputOf(image, worker)).To(Equal("first"))
		Expect(u.onNode(controlPlane, "crictl images")).NotTo(ContainSubstring(prefix))

		putInEngine(image, "second")
		hadIt, lackedIt := bytesWritten(worker), bytesWritten(controlPlane)
		u.mustRun("--name", cluster, "load", "docker-image", image)
		Expect(bytesWritten(worker) - hadIt).To(BeNumerically("<", bulkSize/2))
		Expect(bytesWritten(controlPlane) - lackedIt).To(BeNumerically(">", bulkSize))
		Expect([]string{k.outputOf(image, worker), k.outputOf(image, controlPlane)}).To(HaveEach("second"))
		Expect(u.mustRun("load", "docker-image", image).Stderr).To(ContainSubstring("already have docker.io/" + image))
	})

	It("prints a name that works for an image given by ID", func() {
		id := putInEngine(prefix+"/by-id:v1", "by ID")
		Expect(k.outputOf(u.mustRun("load", "docker-image", id[len("sha256:"):][:12]).line(), worker)).To(Equal("by ID"))
	})

	It("prints a name that works for an image given by digest", func() {
		address := serveRegistryOn("127.0.0.1", "by-digest:v1")
		repository := strings.Replace(address, "127.0.0.1", "localhost", 1) + "/by-digest"
		docker("pull", repository+":v1")
		DeferCleanup(func() { docker("rmi", repository+":v1") })
		byDigest := inspect("{{index .RepoDigests 0}}", repository+":v1")
		Expect(u.mustRun("load", "docker-image", byDigest).line()).To(Equal(byDigest))
		Expect(k.outputOf(byDigest, worker)).To(Equal("mirrored"))
	})

	It("reads a Docker archive from standard input", func() {
		u.loadImage("example.invalid/piped:v1", "piped")
		Expect(k.outputOf("example.invalid/piped:v1", worker)).To(Equal("piped"))
	})

	It("reads a compressed OCI archive whose index lists platforms and attestations that it lacks", func() {
		absent := []v1.Image{must(random.Image(10, 1)), must(random.Image(10, 1))}
		on := func(image v1.Image, os, arch string) mutate.IndexAddendum {
			platform := &v1.Platform{OS: os, Architecture: arch}
			return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}}
		}
		index := mutate.AppendManifests(empty.Index, on(absent[0], "linux", "s390x"),
			on(imageSaying("partial"), "linux", runtime.GOARCH), on(absent[1], "unknown", "unknown"))
		dir := must(layout.Write(GinkgoT().TempDir(), empty.Index))
		tagged := layout.WithAnnotations(map[string]string{"io.containerd.image.name": "example.invalid/partial:v1"})
		Expect(dir.AppendIndex(index, tagged)).To(Succeed())
		for _, image := range absent {
			Expect(dir.RemoveBlob(must(image.Digest()))).To(Succeed())
		}
		host("tar", "-czf", filepath.Join(u.dir, "oci.tgz"), "-C", string(dir), ".")
		u.mustRun("load", "image-archive", "oci.tgz")
		Expect(k.outputOf("example.invalid/partial:v1", worker)).To(Equal("partial"))
	})

	It("removes what a killed load left, and leaves a running one alone", func() {
		const ctr = "ctr --namespace k8s.io "
		leases := func() []string {
			return strings.Fields(u.onNode(worker, ctr+"leases list --quiet | grep ^kindlike-load- || true"))
		}
		partialLayers := func() []string {
			return strings.Fields(u.onNode(worker, "find /var/lib/containerd/*content*/ingest -name data -size +1M"))
		}
		// halfLoad gives a load the first half of an archive, and returns the rest.
		halfLoad := func(tag string) (*gexec.Session, io.WriteCloser, string) {
			image := must(mutate.AppendLayers(imageSaying(tag), must(random.Layer(4*bulkSize, types.DockerLayer))))
			archive := dockerArchive(tag, image)
			command := exec.Command(u.binary, "load", "image-archive", "--nodes", worker, "-")
			command.Env = append(os.Environ(), u.env...)
			input := must(command.StdinPipe())
			session := must(gexec.Start(command, nil, GinkgoWriter))
			DeferCleanup(func() { session.Kill().Wait() })
			must(io.WriteString(input, archive[:len(archive)/2]))
			return session, input, archive[len(archive)/2:]
		}
		running, input, rest := halfLoad("example.invalid/running:v1")
		Eventually(partialLayers).Should(HaveLen(1))
		runningLease, runningLayer := leases(), partialLayers()
		killed, _, _ := halfLoad("example.invalid/killed:v1")
		Eventually(partialLayers).Should(HaveLen(2))
		killed.Kill().Wait()
		Expect(leases()).To(HaveLen(2))
		// The node learns of the kill when the load's relay ends.
		const relays = `grep -laP 'relay\x00unix\x00/run/containerd' /proc/[0-9]*/cmdline 2>/dev/null | wc -l`
		Eventually(func() string { return u.onNode(worker, relays) }).Should(Equal("1"))

		u.loadImage("example.invalid/later:v1", "later")
		Expect(leases()).To(Equal(runningLease))
		Expect(partialLayers()).To(Equal(runningLayer))

		must(io.WriteString(input, rest))
		Expect(input.Close()).To(Succeed())
		Expect(finish(running).Status).To(BeZero())
		Expect(k.outputOf("example.invalid/running:v1", worker)).To(Equal("example.invalid/running:v1"))
		Expect(leases()).To(BeEmpty())
		Expect(u.onNode(worker, ctr+"content active")).NotTo(ContainSubstring("kindlike"))
	})

	It("sends a node nothing of an archive that expands out of proportion", func() {
		var archive bytes.Buffer
		packer := must(zstd.NewWriter(&archive))
		entries := tar.NewWriter(packer)
		Expect(entries.WriteHeader(&tar.Header{Name: "layer.tar", Size: 128 << 20})).To(Succeed())
		must(entries.Write(make([]byte, 128<<20)))
		Expect(packer.Close()).To(Succeed())
		before := bytesWritten(worker)
		said := u.typing(archive.String()).mustFail("load", "image-archive", "-")
		Expect(said).To(containAll("which is the limit", "zstd -dc"))
		Expect(bytesWritten(worker) - before).To(BeNumerically("<", bulkSize/2))
	})

	It("explains what it cannot load", func() {
		whole := dockerArchive("example.invalid/cut:v1", must(random.Image(bulkSize, 1)))
		Expect(u.typing(whole[:len(whole)/2]).mustFail("load", "image-archive", "-")).To(ContainSubstring("cut short"))
		Eventually(func() string { return u.onNode(worker, "ls /var/lib/containerd/*content*/ingest") }).Should(BeEmpty())
		Expect(u.typing("plain text").mustFail("load", "image-archive", "-")).To(ContainSubstring("not an image archive"))
		said := u.mustFail("load", "docker-image", prefix+"/none")
		Expect(said).To(ContainSubstring("%q not present locally", prefix+"/none"))
		said = u.mustFail("load", "docker-image", suite.nodeImage, "--nodes", "stranger")
		Expect(said).To(containAll(`"stranger" not found`, "get nodes"))
	})

	It("fails if one node does", func() {
		u.onNode(worker, "systemctl stop containerd")
		DeferCleanup(func() { docker("exec", worker, "systemctl", "start", "containerd", "kubelet") })
		archive := dockerArchive("example.invalid/x:v1", imageSaying("x"))
		Expect(u.typing(archive).mustFail("load", "image-archive", "-")).To(containAll("node "+worker, "containerd"))
	})
}
