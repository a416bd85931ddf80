//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// environmentManifest serves the image's /words over TCP, and cluster DNS over UDP.
// Its objects are out of order on purpose.
const environmentManifest = `
{apiVersion: example.invalid/v1, kind: Widget, metadata: {name: first, namespace: shop}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers: [{name: web, image: "%s", imagePullPolicy: Never, command: [httpd, -f, -p, "8000", -h, /]}]
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {type: LoadBalancer, selector: {app: web}, ports: [{name: http, port: 80, targetPort: 8000, nodePort: 30080}]}
---
apiVersion: v1
kind: Service
metadata: {name: names, namespace: kube-system}
spec: {type: LoadBalancer, selector: {k8s-app: kube-dns}, ports: [{port: 53, protocol: UDP, nodePort: 30053}]}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.invalid}
spec:
  group: example.invalid
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

const misspeltManifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: wrong}, dta: {}}"

// wordsAt asks a pod of environmentManifest.
func wordsAt(address string) func() (string, error) {
	return func() (string, error) {
		client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
		response, err := client.Get("http://" + address + "/words")
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return string(body), err
	}
}

func expectDNSOverUDPAt(address string) {
	GinkgoHelper()
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("udp", address) }
	resolver := net.Resolver{PreferGo: true, Dial: dial}
	Eventually(resolver.LookupHost).WithArguments(context.Background(), "kubernetes.default.svc.cluster.local.").
		WithTimeout(time.Minute).Should(ConsistOf("10.96.0.1"))
}

func (a api) ingressOf(namespace, name string) []corev1.LoadBalancerIngress {
	return must(a.Services(namespace).Get(context.Background(), name, metav1.GetOptions{})).Status.LoadBalancer.Ingress
}

func (a api) balancedAddress(namespace, name string) string {
	GinkgoHelper()
	Eventually(a.ingressOf).WithArguments(namespace, name).Should(HaveLen(1))
	return a.ingressOf(namespace, name)[0].IP
}

// expectToReachHost serves on the host's end of a network, and has a pod ask by name.
func (a api) expectToReachHost(subnet string) {
	GinkgoHelper()
	answer := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "the host") }
	_, port, _ := strings.Cut(serve(listenOn(gatewayOf(subnet)), http.HandlerFunc(answer)), ":")
	Expect(a.runPod(pod("", "wget -qO- http://host.kindlike.internal:"+port))).To(Equal("the host"))
}

func decoded[T any](r result) (value T) {
	GinkgoHelper()
	Expect(json.Unmarshal([]byte(r.Stdout), &value)).To(Succeed(), r.Stdout+r.Stderr)
	return value
}

func (u user) write(name, text string) string {
	path := filepath.Join(u.dir, name)
	Expect(os.MkdirAll(filepath.Dir(path), 0o755)).To(Succeed())
	Expect(os.WriteFile(path, []byte(text), 0o644)).To(Succeed())
	return path
}

var _ = Describe("A whole test environment", Ordered, ContinueOnFailure, func() {
	const image = prefix + "/shop:v1"
	var (
		u                                  user
		k                                  api
		name, registryContainer            string
		registry, pushed, tcp, udp         string
		forwardedTCP, forwardedUDP, config string
		flags                              []string
	)
	registries := func() []cluster.Registry {
		return decoded[[]cluster.Registry](u.mustRun("get", "registries", "-o", "json"))
	}

	BeforeAll(func() {
		name = clusterName("env")
		u = newUser().with("KIND_CLUSTER_NAME=" + name)
		port := fmt.Sprint(freePort())
		registry, tcp, udp = "localhost:"+port, fmt.Sprint("127.0.0.1:", freePort()), fmt.Sprint("127.0.0.1:", freePort())
		registryContainer = "kindlike-registry-" + port
		DeferCleanup(func() { host(suite.binary, "delete", "registry", port, "--force") })
		putInEngine(image, "from the shop")
		u.write("deploy/shop.yaml", fmt.Sprintf(environmentManifest, image))
		u.write("my data/note", "from the host")
		config = header + fmt.Sprintf("images: [%s]\nmanifests: [deploy]\n", image)
		flags = []string{"--config", "-", "--registry=" + port, "--load-balancer", "--volume", "./my data:/data:ro",
			"--port", strings.TrimPrefix(tcp, "127.0.0.1:") + ":30080", "--port", udp + ":30053/udp"}
		u.typing(config).create(name, flags...)
		k = u.api(name)
	})

	It("has the images and the manifests, behind --port, and the --volume", func() {
		Eventually(wordsAt(tcp)).Should(Equal("from the shop"))
		expectDNSOverUDPAt(udp)
		const script = "kubectl get widgets -n shop -o name; cat /data/note; touch /data/x 2>&1 || true"
		Expect(u.onNode(name+"-control-plane", script)).To(containAll("/first", "from the host", "Read-only"))
		Expect(docker("port", name+"-control-plane", "30080")).To(Equal(tcp))
		Expect(u.mustRun("get", "nodes").lines()).To(ConsistOf(name + "-control-plane"))
	})

	It("runs what was pushed to the registry under the same name, and advertises it", func(ctx SpecContext) {
		pushed = registry + "/team/app:v1"
		id := putInEngine(pushed, "pushed")
		docker("push", pushed)
		Expect(u.onNode(name+"-control-plane", "crictl images --no-trunc")).NotTo(ContainSubstring(id))
		Expect(k.outputOf(pushed, "")).To(Equal("pushed"))
		Expect(k.ConfigMaps("kube-public").Get(ctx, "local-registry-hosting", metav1.GetOptions{})).To(
			HaveField("Data", HaveKeyWithValue("localRegistryHosting.v1", ContainSubstring(fmt.Sprintf("host: %q", registry)))))
		Expect(u.mustRun("get", "registries").lines()).To(ContainElement(registry))
		Expect(docker("port", registryContainer)).To(MatchRegexp(`^5000/tcp -> 127\.0\.0\.1:\d+$`))
		Expect(u.mustFail("delete", "registry", registry)).To(containAll(name, "--force"))
	})

	It("gives LoadBalancer Services addresses that answer, TCP and UDP", func() {
		Eventually(wordsAt(k.balancedAddress("shop", "web") + ":80")).Should(Equal("from the shop"))
		expectDNSOverUDPAt(k.balancedAddress("kube-system", "names") + ":53")
		Expect(k.runPod(pod("", "wget -qO- http://"+k.balancedAddress("shop", "web")+"/words"))).To(Equal("from the shop"))
	})

	It("leaves Services to another load balancer", func(ctx SpecContext) {
		add := func(name string, class *string) {
			k.createService(name, 80, corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: class})
		}
		add("classed", new("example.invalid/other"))
		add("taken-over", nil)
		k.balancedAddress("default", "taken-over")
		must(k.Services("default").Patch(ctx, "taken-over", types.MergePatchType,
			[]byte(`{"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}}}`), metav1.PatchOptions{}, "status"))
		// Changes are handled in order, so this one's address shows that the others have been seen.
		add("zz-later", nil)
		k.balancedAddress("default", "zz-later")
		Expect(k.ingressOf("default", "classed")).To(BeEmpty())
		Expect(k.balancedAddress("default", "taken-over")).To(Equal("192.0.2.9"))
	})

	It("forwards loopback ports to Services and node ports, and closes them", func() {
		forwardedTCP = u.mustRun("forward", "add", "0", "svc/web:http", "--namespace", "shop").line()
		Expect(wordsAt(forwardedTCP)()).To(Equal("from the shop"))
		forwardedUDP = u.mustRun("forward", "add", "0/udp", "svc/kube-dns", "--namespace", "kube-system").line()
		expectDNSOverUDPAt(forwardedUDP)

		port := fmt.Sprint(freePort())
		address := u.mustRun("forward", "add", port, "30080").line()
		Expect(wordsAt(address)()).To(Equal("from the shop"))
		Expect(u.mustRun("forward", "add", port, "30080").line()).To(Equal(address))
		Expect(u.mustFail("forward", "add", port, "30081")).To(ContainSubstring("forward remove " + port))
		Expect(decoded[[]cluster.Forward](u.mustRun("forward", "list", "-o", "json"))).To(HaveLen(3))
		u.mustRun("forward", "remove", port)
		Expect(wordsAt(address)()).Error().To(MatchError(ContainSubstring("refused")))
		Expect(u.mustFail("forward", "remove", port)).To(ContainSubstring("not found"))

		Expect(u.mustFail("forward", "add", port, "svc/web")).To(containAll(`no Service "web"`, "--namespace"))
		said := u.mustFail("forward", "add", port, "svc/web:81", "--namespace", "shop")
		Expect(said).To(ContainSubstring("has the ports 80/tcp"))
		Expect(u.mustFail("forward", "add", tcp[len("127.0.0.1:"):], "30080")).To(ContainSubstring("already in use"))
	})

	It("lets pods reach the host by name", func() { k.expectToReachHost(subnetOf(suite.network)) })

	It("has all of that again after a stop and a start", func() {
		balanced := k.balancedAddress("shop", "web")
		u.mustRun("stop", "cluster")
		Expect(docker("ps", "--quiet", "--filter", "label=io.x-k8s.kind.cluster="+name)).To(BeEmpty())
		Expect(u.mustFail("forward", "add", "0", "30080")).To(ContainSubstring("start cluster"))
		docker("stop", registryContainer)
		u.mustRun("start", "cluster")
		Expect(registries()).To(ContainElement(And(HaveField("Host", registry), HaveField("State", "running"))))
		for _, address := range []string{tcp, forwardedTCP, balanced + ":80"} {
			Eventually(wordsAt(address)).Should(Equal("from the shop"))
		}
		expectDNSOverUDPAt(forwardedUDP)
		k.expectToReachHost(subnetOf(suite.network))
	})

	It("applies changed manifests, and gives a new node the images and the registry", func(ctx SpecContext) {
		u.write("deploy/more.json", `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "more"}}`)
		u.typing(config).mustRun(append([]string{"apply"}, flags...)...)
		Expect(k.ConfigMaps("default").Get(ctx, "more", metav1.GetOptions{})).Error().NotTo(HaveOccurred())
		worker := u.mustRun("create", "node").line()
		Expect([]string{k.outputOf(image, worker), k.outputOf(pushed, worker)}).To(Equal([]string{"from the shop", "pushed"}))

		bad := u.write("deploy/wrong.yaml", misspeltManifest)
		said := u.typing(config).mustFail(append([]string{"apply"}, flags...)...)
		Expect(said).To(containAll("ConfigMap wrong in "+bad, "dta"))
	})

	It("refuses what is missing before it makes anything", func() {
		other := clusterName("env-bad")
		said := u.failCreateFrom(other, header+"images: ["+registry+"/absent:v1]")
		Expect(said).To(containAll("images[0]", "cannot pull"))
		Expect(u.failCreate(other, "--registry="+tcp[len("127.0.0.1:"):])).To(containAll("is in use", "--registry="))
		Expect(containersOf(other)).To(BeEmpty())
	})

	It("leaves nothing when the API refuses a manifest", Label("full"), func() {
		other, before := clusterName("env-refused"), inventory()
		u.write("deploy/wrong.yaml", misspeltManifest)
		said := u.failCreateFrom(other, header+"loadBalancer: true\nmanifests: [deploy/wrong.yaml]")
		Expect(said).To(ContainSubstring("dta"))
		Expect(inventory()).To(ConsistOf(before))
	})

	It("shares the registry with another cluster, which outlasts the first, and has no load balancer unasked", func() {
		other := clusterName("env2")
		u.create(other, flags[2], "--no-wait")
		shared := And(HaveField("Host", registry), HaveField("Clusters", ConsistOf(name, other)))
		Expect(registries()).To(ContainElement(shared))
		u.mustRun("delete", "cluster")
		Expect(containersOf(name)).To(BeEmpty())
		Eventually(u.api(other).getServiceAccount).WithArguments("default").Should(Succeed())
		Expect(u.api(other).outputOf(pushed, "")).To(Equal("pushed"))
		Expect(containersOf(other)).To(HaveLen(2))

		u.mustRun("delete", "cluster", "--name", other)
		Expect(registries()).To(ContainElement(And(HaveField("Host", registry), HaveField("State", "running"))))
		u.mustRun("delete", "registry", registry)
		Expect(inventory()).NotTo(ContainElement(registryContainer))
	})
})
