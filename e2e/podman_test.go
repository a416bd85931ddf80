//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"

	"github.com/kindlike/kindlike/internal/fence"
	"github.com/kindlike/kindlike/pkg/cluster"
)

// podmanEngine is a Podman of the suite's own, which shares no storage, network or socket with the machine's.
type podmanEngine struct {
	binary, dir, subnet string
}

const podmanNetwork, podmanBridge = prefix + "-podman", prefix + "-podman0"

const podmanConfig = `[containers]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
lock_type = "file"
tmp_dir = "%[1]s/tmp"
conmon_path = ["%[2]s/bin/conmon"]
helper_binaries_dir = ["%[2]s/lib/podman", "/usr/lib/podman"]
[network]
network_backend = "netavark"
firewall_driver = "iptables"
network_config_dir = "%[1]s/networks"
`

func (p podmanEngine) command(args ...string) []string {
	return append([]string{"HOME=" + p.dir, "CONTAINERS_CONF=" + p.dir + "/containers.conf", p.binary,
		"--root", p.dir + "/root", "--runroot", p.dir + "/run", "--storage-driver", "overlay"}, args...)
}

func (p podmanEngine) run(args ...string) string {
	GinkgoHelper()
	return host("env", p.command(args...)...)
}

func (p podmanEngine) socket() string { return filepath.Join(p.dir, "podman.sock") }

func startPodman() podmanEngine {
	installed := must(filepath.Abs("../bin/tools/podman/bin/podman"))
	p := podmanEngine{binary: cmp.Or(os.Getenv("KINDLIKE_E2E_PODMAN"), installed)}
	if _, err := os.Stat(p.binary); err != nil {
		Skip("there is no Podman: 'make setup' installs it only with micromamba, and KINDLIKE_E2E_PODMAN names none")
	}
	if os.Getuid() != 0 {
		Skip("a rootful Podman needs the suite to run as root")
	}
	home := newUser()
	p.dir = home.dir
	home.write("containers.conf", fmt.Sprintf(podmanConfig, p.dir, filepath.Dir(filepath.Dir(p.binary))))
	home.write(".config/containers/policy.json", `{"default": [{"type": "insecureAcceptAnything"}]}`)
	// Its resolver runs on the host, and would pass questions on from there.
	p.run("network", "create", "--interface-name", podmanBridge, "--dns", "127.53.53.53", podmanNetwork)
	p.subnet = p.run("network", "inspect", "--format", "{{(index .Subnets 0).Subnet}}", podmanNetwork)
	Expect(fence.SetBeforeFilter(podmanBridge, true)).To(Succeed())
	DeferCleanup(fence.SetBeforeFilter, podmanBridge, false)

	command := exec.Command("env", p.command("system", "service", "--time=0", "unix://"+p.socket())...)
	service := must(gexec.Start(command, nil, GinkgoWriter))
	DeferCleanup(func() {
		service.Terminate().Wait(commandLimit)
		p.run("rm", "--all", "--force", "--volumes", "--time=0")
		// The storage stays mounted on itself.
		_ = exec.Command("umount", p.dir+"/root/overlay").Run()
	})
	Eventually(p.socket).Should(BeAnExistingFile())
	return p
}

var _ = Describe("On Podman", Label("full"), Ordered, ContinueOnFailure, func() {
	const image = "example.invalid/shop:v1"
	var (
		podman                    podmanEngine
		u                         user
		k                         api
		name, registry, forwarded string
	)
	BeforeAll(func() {
		podman, name = startPodman(), prefix+"-podman"
		u = newUser().with("DOCKER_HOST=", "CONTAINER_HOST=unix://"+podman.socket(),
			"KIND_EXPERIMENTAL_PODMAN_NETWORK="+podmanNetwork, "KIND_CLUSTER_NAME="+name)
		podman.run("load", "--input", u.write("shop.tar", dockerArchive(image, imageSaying("from Podman"))))
		registry = fmt.Sprint("localhost:", freePort())
		u.write("shop.yaml", fmt.Sprintf(environmentManifest, image))
		u.typing(header+fmt.Sprintf("images: [%s]\nmanifests: [shop.yaml]", image)).
			create(name, "--provider", "podman", "--config", "-", "--workers", "1", "--load-balancer",
				"--registry="+strings.TrimPrefix(registry, "localhost:"))
		k = u.api(name)
		forwarded = u.mustRun("forward", "add", "0", "svc/web", "--namespace", "shop").line()
	})

	It("builds the node image, and makes a usable cluster that later commands find by its name", func() {
		k.expectUsable(2)
		Expect(containersOf(name)).To(BeEmpty())
		Expect(podman.run("ps", "--format", "{{.Names}}")).To(containAll(name+"-control-plane", name+"-worker"))
		clusters := decoded[[]cluster.Info](u.mustRun("get", "clusters", "-o", "json"))
		Expect(clusters).To(ContainElement(And(HaveField("Name", name), HaveField("Provider", BeEquivalentTo("podman")))))
		Expect(u.onNode(name+"-worker", "hostname")).To(Equal(name + "-worker"))
		logs := u.mustRun("export", "logs", filepath.Join(u.dir, "logs")).line()
		Expect(filepath.Join(logs, name+"-worker", "kubelet.log")).To(BeARegularFile())
		Expect(u.failCreate(name, "--provider", "docker")).To(ContainSubstring("with the provider podman"))
		Expect(u.failCreate(name)).To(ContainSubstring("already exist"))
	})

	It("carries traffic between pods on different nodes", func() {
		k.expectTrafficBetween(name+"-control-plane", name+"-worker")
	})

	It("follows kind's variable", func() {
		chosen := u.with("KIND_EXPERIMENTAL_PROVIDER=podman")
		Expect(chosen.mustRun("get", "clusters").lines()).To(ConsistOf(name))
		Expect(u.with("KIND_EXPERIMENTAL_PROVIDER=docker").mustRun("get", "clusters").lines()).NotTo(ContainElement(name))
		Expect(chosen.mustRun("doctor").Stdout).To(ContainSubstring("Podman "))
		Expect(chosen.mustRun("prune", "--dry-run", "--all").Stdout).NotTo(ContainSubstring("kindlike/node"))
	})

	It("has the registry, the load balancer, forwards and the host's name", func() {
		podman.run("push", "--tls-verify=false", image, registry+"/app:v1")
		Expect(k.outputOf(registry+"/app:v1", "")).To(Equal("from Podman"))
		Eventually(wordsAt(k.balancedAddress("shop", "web") + ":80")).Should(Equal("from Podman"))
		expectDNSOverUDPAt(k.balancedAddress("kube-system", "names") + ":53")
		Expect(wordsAt(forwarded)()).To(Equal("from Podman"))
		expectDNSOverUDPAt(u.mustRun("forward", "add", "0/udp", "svc/kube-dns", "--namespace", "kube-system").line())
		k.expectToReachHost(podman.subnet)
	})

	It("stops, starts, grows and shrinks", func() {
		u.mustRun("stop", "cluster")
		u.mustRun("start", "cluster")
		Eventually(wordsAt(forwarded)).Should(Equal("from Podman"))
		k.expectToReachHost(podman.subnet)
		added := u.mustRun("create", "node", "--role", "control-plane").line()
		k.expectUsable(3)
		u.mustRun("delete", "node", added)
		u.mustRun("status")
	})

	It("repairs a reconnected node and a lost API load balancer", func() {
		worker, balancer := name+"-worker", name+"-external-load-balancer"
		addresses := func() string {
			const format = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
			return podman.run("inspect", "--format", format, worker, balancer)
		}
		before := addresses()
		reconnect := func() {
			podman.run("network", "disconnect", podmanNetwork, worker)
			podman.run("network", "connect", podmanNetwork, worker)
		}
		reconnect()
		podman.run("rm", "--force", "--time=0", balancer)
		u.mustRun("start", "cluster")
		Expect(addresses()).To(Equal(before))

		u.mustRun("stop", "node", worker)
		reconnect()
		u.mustRun("start", "cluster")
		Expect(addresses()).To(Equal(before))
		k.expectUsable(2)
	})

	It("deletes all of it", func() {
		u.mustRun("delete", "cluster")
		u.mustRun("delete", "registry", registry)
		Expect(podman.run("ps", "--all", "--quiet") + podman.run("volume", "ls", "--quiet")).To(BeEmpty())
	})
})
