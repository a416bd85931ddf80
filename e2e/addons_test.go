//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
)

// routedApp has a page at ingress.localhost through an Ingress that names no class, and at route.localhost through an
// HTTPRoute. It takes the certificate and the key of both.
const routedApp = `apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {name: app}
data: {tls.crt: %s, tls.key: %s}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - {name: app, image: "` + busybox + `", command: [sh, -ec, "echo routed >/tmp/words; httpd -f -p 8000 -h /tmp"]}
---
apiVersion: v1
kind: Service
metadata: {name: app}
spec: {selector: {app: app}, ports: [{port: 8000}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app}
spec:
  tls: [{hosts: [ingress.localhost], secretName: app}]
  rules:
  - host: ingress.localhost
    http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 8000}}}}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: app}
spec:
  gatewayClassName: traefik
  listeners:
  - {name: http, protocol: HTTP, port: 80}
  - {name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: app}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: app}
spec:
  parentRefs: [{name: app}]
  hostnames: [route.localhost]
  rules: [{backendRefs: [{name: app, port: 8000}]}]
`

// busyApp uses all the CPU that it may, which is five times what its autoscaler aims at.
const busyApp = `apiVersion: apps/v1
kind: Deployment
metadata: {name: busy}
spec:
  selector: {matchLabels: {app: busy}}
  template:
    metadata: {labels: {app: busy}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: busy
        image: "` + busybox + `"
        command: [sh, -c, "while :; do :; done"]
        resources: {requests: {cpu: 20m}, limits: {cpu: 50m}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: busy}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: busy}
  maxReplicas: 3
  metrics:
  - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
`

const bothAddons = "addons: [metrics, ingress]\n"

// addonCluster is a cluster with an application behind the add-on ingress.
type addonCluster struct {
	testCluster
	controlPlane string
	// manifest is routedApp, and roots verify its certificate.
	manifest string
	roots    *x509.CertPool
	// urls are those that a command has printed.
	urls []string
}

func newAddonCluster(c testCluster, controlPlane string) *addonCluster {
	GinkgoHelper()
	certificate, key, err := certutil.GenerateSelfSignedCertKey("ingress.localhost", nil, []string{"route.localhost"})
	Expect(err).NotTo(HaveOccurred())
	encode := base64.StdEncoding.EncodeToString
	return &addonCluster{
		testCluster: c, controlPlane: controlPlane,
		manifest: fmt.Sprintf(routedApp, encode(certificate), encode(key)),
		roots:    must(certutil.NewPoolFromBytes(certificate)),
	}
}

func (c *addonCluster) kubectlArgs(args ...string) []string {
	return append([]string{"exec", c.controlPlane, "--", "kubectl", "--kubeconfig", "/etc/kubernetes/admin.conf"}, args...)
}

func (c *addonCluster) kubectl(args ...string) string {
	GinkgoHelper()
	return c.mustRun(c.kubectlArgs(args...)...).line()
}

func (c *addonCluster) applyManifest(manifest string) {
	GinkgoHelper()
	c.typing(manifest).mustRun(c.kubectlArgs("apply", "--filename", "-")...)
}

var ingressURL = regexp.MustCompile(`Ingress: +(\S+)`)

func (c *addonCluster) noteURLs(r result) {
	GinkgoHelper()
	c.urls = nil
	for _, match := range ingressURL.FindAllStringSubmatch(r.Stderr, -1) {
		c.urls = append(c.urls, match[1])
	}
	Expect(c.urls).To(HaveExactElements(HavePrefix("http://"), HavePrefix("https://")))
}

// get asks for a page of a virtual host at one of the printed URLs.
func (c *addonCluster) get(printed, host string) (string, error) {
	address := must(url.Parse(printed))
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address.Host)
	}
	trust := &tls.Config{RootCAs: c.roots}
	transport := &http.Transport{DialContext: dial, TLSClientConfig: trust, DisableKeepAlives: true}
	client := http.Client{Transport: transport, Timeout: 10 * time.Second}
	response, err := client.Get(fmt.Sprintf("%s://%s:%s/words", address.Scheme, host, address.Port()))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// expectRoutes waits, since the application is the user's, and no command has waited for it.
func (c *addonCluster) expectRoutes() {
	GinkgoHelper()
	for _, printed := range c.urls {
		for _, host := range []string{"ingress.localhost", "route.localhost"} {
			Eventually(c.get).WithArguments(printed, host).Should(Equal("routed\n"), host+" at "+printed)
		}
	}
}

// expectNoRoutes does not wait for Traefik itself to answer.
func (c *addonCluster) expectNoRoutes() {
	GinkgoHelper()
	must(c.get(c.urls[0], "ingress.localhost"))
	Eventually(c.get).WithArguments(c.urls[0], "ingress.localhost").Should(ContainSubstring("404"))
}

// expectTop does not wait: the command before it has promised as much.
func (c *addonCluster) expectTop(nodes int) {
	GinkgoHelper()
	measured := strings.Split(c.kubectl("top", "nodes", "--no-headers"), "\n")
	Expect(measured).To(And(HaveLen(nodes), HaveEach(MatchRegexp(`\d+m +\d+% +\d+Mi`))))
	Expect(c.kubectl("top", "pods", "--namespace", "kube-system")).To(MatchRegexp(`\d+m +\d+Mi`))
}

func (c *addonCluster) addonObjects() string {
	GinkgoHelper()
	const kinds = "deployments,services,secrets,serviceaccounts,clusterroles,clusterrolebindings,rolebindings," +
		"apiservices,ingressclasses,gatewayclasses"
	return c.kubectl("get", kinds, "--all-namespaces", "--selector", "kindlike/addon", "--output", "name")
}

func (c *addonCluster) addonPods() string {
	GinkgoHelper()
	return c.kubectl("get", "pods", "--namespace", "kube-system", "--selector", "kindlike/addon", "--output", "name")
}

// addonBundle is the only source of the software in the specs that use it.
func addonBundle(u user) string {
	GinkgoHelper()
	return u.mustRun("build", "bundle", filepath.Join(u.dir, "bundle"), "--addon", "metrics,ingress").line()
}

// offline is a user who has no cached add-ons, and must not fetch any.
func offline(u user) user {
	dir := filepath.Join(u.dir, "cache")
	DeferCleanup(func() { Expect(filepath.Glob(filepath.Join(dir, "parts", "addon-*"))).To(BeEmpty()) })
	return u.with("KINDLIKE_CACHE_DIR=" + dir)
}

var _ = Describe("Add-ons from the create on", Ordered, Label("full", "production"), func() {
	var c *addonCluster
	BeforeAll(func() {
		u, name := newUser(), clusterName("addons")
		bundle := addonBundle(u)
		c = newAddonCluster(testCluster{offline(u), name}, name+"-control-plane")
		c.noteURLs(c.create(name, "--image", suite.nodeImage, "--source", bundle, "--addon", "metrics", "--addon", "ingress"))
		Expect(os.RemoveAll(bundle)).To(Succeed())
	})

	It("answer when the create returns, and verify the kubelet for as long as the CA lasts", func() {
		c.expectTop(1)
		c.expectNoRoutes()
		Expect(c.kubectl("get", "deployments,apiservices", "--all-namespaces", "--selector", "kindlike/addon", "-o", "yaml")).
			To(And(ContainSubstring("caBundle"), Not(ContainSubstring("insecure"))))
		block, _ := pem.Decode([]byte(c.onNode(c.controlPlane, "cat /var/lib/kubelet/pki/kubelet.crt")))
		Expect(must(x509.ParseCertificate(block.Bytes)).NotAfter).To(BeTemporally(">", time.Now().AddDate(9, 0, 0)))
	})

	It("route an Ingress and an HTTPRoute from the host, with TLS, and scale a busy Deployment", func() {
		c.applyManifest(c.manifest + "---\n" + busyApp)
		c.expectRoutes()
		address := "jsonpath={.status.loadBalancer.ingress[0].hostname}"
		Eventually(c.kubectl).WithArguments("get", "ingress", "app", "-o", address).Should(Equal("localhost"))
		Eventually(c.kubectl).WithArguments("get", "deployment", "busy", "-o", "jsonpath={.status.readyReplicas}").
			WithPolling(2 * time.Second).Should(Equal("3"))
	})

	It("keep their pods and ports through a reset", func() {
		before := c.addonPods()
		c.mustRun("reset", "cluster", "--name", c.name)
		Expect(c.addonPods()).To(Equal(before))
		c.expectTop(1)
		c.expectNoRoutes()
	})

	It("move to a later node, whose images come from the first, and come back after a stop", func() {
		c.mustRun("create", "node", "--name", c.name)
		c.expectTop(2)
		c.kubectl("cordon", c.controlPlane)
		c.kubectl("delete", "pods", "--namespace", "kube-system", "--selector", "kindlike/addon", "--wait=false")
		c.applyManifest(c.manifest)
		c.expectRoutes()

		c.mustRun("stop", "cluster", "--name", c.name)
		c.mustRun("start", "cluster", "--name", c.name)
		c.expectTop(2)
		c.expectRoutes()
		ours := metav1.ListOptions{LabelSelector: "kindlike/addon", FieldSelector: "spec.nodeName=" + c.name + "-worker"}
		Expect(must(c.api(c.name).Pods("kube-system").List(context.Background(), ours)).Items).To(HaveLen(2))
	})
})

var _ = DescribeTable("Add-ons come and go with apply", Label("full", "production"), func(distro, provider string) {
	settings, u, name := distroSettings(distro), newUser(), clusterName("addons-"+distro+"-"+provider)
	nodes := []string{"{name: " + name + "-n0}"}
	if provider == "ssh" {
		l := newLab("addons")
		u, settings = l.user, settings+directSSH
		l.addHost("h0", bookwormImage(), 0)
		l.addHost("h1", bookwormImage(), 0)
		nodes = []string{
			fmt.Sprintf("{name: %s-n0, ssh: {host: %s}}", name, l.address(0, 11)),
			fmt.Sprintf("{name: %s-n1, role: worker, ssh: {host: %s}}", name, l.address(0, 12)),
		}
	}
	c := newAddonCluster(testCluster{u, name}, name+"-n0")
	apply := func(addons string) result {
		return c.apply(c.configWith(nodes...)+settings+addons, "--accept-new-host-keys")
	}
	apply("")

	By("refusing to take the place of a user's own")
	c.kubectl("create", "serviceaccount", "traefik", "--namespace", "kube-system")
	Expect(c.failApply(c.configWith(nodes...) + settings + bothAddons)).To(ContainSubstring("a traefik of its own"))
	c.kubectl("delete", "serviceaccount", "traefik", "--namespace", "kube-system")

	By("finishing an install that was killed")
	c.killApplyAt("Loading the add-ons' images", c.configWith(nodes...)+settings+"addons: [metrics]\n")
	c.noteURLs(apply(bothAddons))
	c.expectTop(len(nodes))
	c.applyManifest(c.manifest)
	c.expectRoutes()

	By("leaving a user's edit, and putting back what is missing")
	c.kubectl("set", "resources", "deployment/traefik", "--namespace", "kube-system", "--requests", "cpu=51m")
	c.kubectl("delete", "ingressclass", "traefik")
	Expect(apply(bothAddons).Stderr).To(ContainSubstring("is as the config says"))
	Expect(c.kubectl("get", "deployment/traefik", "--namespace", "kube-system", "-o", "yaml")).To(ContainSubstring("51m"))
	c.kubectl("get", "ingressclass", "traefik")

	By("outlasting a reset to a baseline from before them")
	offline(c.user).mustRun("reset", "cluster", "--name", name, "--yes")
	c.expectTop(len(nodes))
	c.expectNoRoutes()
	before := c.addonPods()
	c.mustRun("reset", "cluster", "--name", name, "--yes")
	Expect(c.addonPods()).To(Equal(before), "the baseline has them now")

	By("going, but for the user's routes, and staying away after a reset")
	c.applyManifest(c.manifest)
	Expect(apply("").Stderr).To(containAll("Removed the add-on ingress", "Removed the add-on metrics"))
	Expect(c.addonObjects()).To(BeEmpty())
	c.kubectl("get", "httproute", "app")
	Expect(containersOf(name)).NotTo(ContainElement(ContainSubstring("forward")))
	c.mustRun("reset", "cluster", "--name", name, "--yes")
	Expect(c.addonObjects()).To(BeEmpty())
},
	Entry("kubeadm on hosts", "kubeadm", "ssh"),
	Entry("kubeadm in containers", "kubeadm", "docker"),
	Entry("k0s in containers", "k0s", "docker"),
	Entry("k3s in containers", "k3s", "docker"),
)
