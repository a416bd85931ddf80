//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// airGapArchive has the shape that k0s's pkg/airgap/ociartifactsbundler.go (v1.34.3) gives one, as does the
// "ctr images export" in k3s's scripts/package-airgap (v1.35.0). It is an OCI layout in which each image keeps
// its whole index, and only one platform has its blobs. Among those that lack them is one that this machine can run.
func airGapArchive(scratch string, images map[string]v1.Image) []byte {
	GinkgoHelper()
	dir := must(layout.Write(scratch, empty.Index))
	for tag, image := range images {
		Expect(dir.WriteImage(image)).To(Succeed())
		index := v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex}
		for _, platform := range []string{"386", "amd64", "arm/v7", "arm64", "s390x"} {
			listed := *must(partial.Descriptor(image))
			listed.Platform = must(v1.ParsePlatform("linux/" + platform))
			if platform != runtime.GOARCH {
				listed.Digest.Hex = fmt.Sprintf("%x", sha256.Sum256([]byte(tag+platform)))
			}
			index.Manifests = append(index.Manifests, listed)
		}
		blob := must(json.Marshal(index))
		digest := v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sha256.Sum256(blob))}
		Expect(dir.WriteBlob(digest, io.NopCloser(bytes.NewReader(blob)))).To(Succeed())
		Expect(dir.AppendDescriptor(v1.Descriptor{
			MediaType: index.MediaType, Digest: digest, Size: int64(len(blob)),
			Annotations: map[string]string{"org.opencontainers.image.ref.name": tag},
		})).To(Succeed())
	}
	var archive bytes.Buffer
	entries := tar.NewWriter(&archive)
	Expect(entries.AddFS(os.DirFS(string(dir)))).To(Succeed())
	Expect(entries.Close()).To(Succeed())
	return archive.Bytes()
}

// k0sRelease returns the assets of a release of a real k0s.
// Its air-gap archive has the bundle's images, under the names that k0s asks for.
// The assets' names, and the "*" in the checksums, are those of k0s's .github/workflows/release.yml (v1.34.3).
func k0sRelease(binary, bundle string) (version string, assets map[string][]byte) {
	version = host(binary, "version")
	images := map[string]v1.Image{}
	for desired := range strings.FieldsSeq(host(binary, "airgap", "list-images")) {
		tag := must(name.NewTag(desired))
		file := filepath.Join(bundle, "images", path.Base(tag.RepositoryStr())+".tar")
		if image, err := tarball.ImageFromPath(file, nil); err == nil {
			images[desired] = image
		}
	}
	assets = map[string][]byte{
		"k0s-" + version + "-" + runtime.GOARCH:               must(os.ReadFile(binary)),
		"k0s-airgap-bundle-" + version + "-" + runtime.GOARCH: airGapArchive(GinkgoT().TempDir(), images),
	}
	var sums []byte
	for asset, content := range assets {
		sums = fmt.Appendf(sums, "%x *%s\n", sha256.Sum256(content), asset)
	}
	assets["sha256sums.txt"] = sums
	return version, assets
}

var _ = Describe("k0s", Label("full"), func() {
	var binary string
	BeforeEach(func() {
		binary = os.Getenv("KINDLIKE_E2E_K0S")
		if binary == "" || binary == "download" {
			Skip("these specs run k0s itself, and KINDLIKE_E2E_K0S names no binary")
		}
	})

	It("comes from its release with its images, by checksum, and in dual-stack", func() {
		c := testCluster{newUser(), clusterName("release")}
		version, assets := k0sRelease(binary, c.mustRun("build", "bundle", filepath.Join(c.dir, "bundle")).line())
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			asset := strings.TrimPrefix(r.URL.Path, "/github.com/k0sproject/k0s/releases/download/"+version+"/")
			if content, found := assets[asset]; found {
				_, _ = w.Write(content)
			} else {
				http.NotFound(w, r)
			}
		}))
		DeferCleanup(server.Close)
		cache := filepath.Join(c.dir, "cache")
		c.user = c.with("KINDLIKE_FILE_MIRROR="+server.URL, "KINDLIKE_CACHE_DIR="+cache, "KINDLIKE_SOURCE=")
		config := c.configWith(aControlPlane) + "distro: k0s\nnetworking: {ipFamily: dual}"

		download := assets["k0s-"+version+"-"+runtime.GOARCH]
		download[len(download)-1]++
		Expect(c.failApply(config, "--image", suite.nodeImage)).To(containAll("was published", "--distro-binary"))
		Expect(containersOf(c.name)).To(BeEmpty())
		download[len(download)-1]--

		c.apply(config, "--image", suite.nodeImage)
		k := c.api(c.name)
		dns := must(k.Pods("kube-system").List(GinkgoT().Context(), metav1.ListOptions{LabelSelector: "k8s-app=kube-dns"}))
		Expect(dns.Items).To(ConsistOf(HaveField("Status.PodIPs", HaveLen(2))))
		Expect(dns.Items[0].Spec.Containers).To(ConsistOf(HaveField("Image", HavePrefix("quay.io/k0sproject/"))))
		Expect(c.onNode(k.nodes()[0].Name, "ls /opt/kindlike")).NotTo(ContainSubstring("distro-images.tar"))
		server.Close()
		c.mustRun("create", "node", "-n", c.name)
		k.expectUsable(2)
		Expect(k.nodes()).To(ContainElement(HaveField("Labels", HaveKey("node-role.kubernetes.io/worker"))))
	})

	It("rolls back a failed install, revokes a failed join's token, and wipes half an install with --force", func() {
		r := newRow("k0s", "ssh")
		one := r.configWith(r.node(0, "role: control-plane")) + r.settings
		said := r.failApply(one+"distroConfig: {spec: {unheard: of}}", r.flags()...)
		Expect(said).To(containAll("k0s refuses its config", "unheard"))
		r.expectNothingLeft()

		docker("cp", binary, r.hosts[0]+":/usr/local/bin/k0s")
		onHost(r.hosts[0], `k0s install worker --token-file /nowhere
			mkdir -p /var/lib/k0s/pki; echo half >/var/lib/k0s/pki/ca.crt`)
		Expect(r.failApply(one, r.flags()...)).To(containAll("it has k0s already, or a part of it", "--force"))
		r.apply(one, r.flags("--force")...)
		k := r.expectWell(1, 0)

		// Its kubelet cannot start, so it never registers.
		onHost(r.hosts[1], `dir=/etc/systemd/system/k0sworker.service.d; mkdir -p $dir
			printf '[Service]\nExecStartPre=false\n' >$dir/broken.conf`)
		broken := listing(r.hosts[1])
		said = r.mustFail(r.flags("create", "node", "-n", r.name, "--host", r.lab.address(0, 12))...)
		Expect(said).To(ContainSubstring("k0s has exited"))
		k.expectNoTokens()
		expectAsBefore(r.hosts[1], broken)
		r.expectWell(1, 0)

		onHost(r.hosts[0], "k0s-uninstall.sh; rm /usr/local/bin/k0s")
		expectAsBefore(r.hosts[0], r.before[r.hosts[0]])
	})
})
