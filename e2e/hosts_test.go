//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
)

var _ = Describe("A cluster on hosts behind a jump host", Label("full"), Ordered, func() {
	var (
		l             *lab
		c             testCluster
		registry      string
		a, b, d, far  string
		cp1, cp2, w1  string
		before        map[string][]string
		controlPlanes string
		whole         string
	)
	configOf := func(nodes ...string) string {
		return c.configWith(nodes...) + jumpSSH + "dataRoot: /var/data root\n" +
			registriesConfig(registry, filepath.Join(l.dir, "ca.pem"))
	}
	on := func(host string) string { return "{ssh: {host: " + host + "}}" }
	BeforeAll(func() {
		l = newLab("lab")
		l.user = l.with("LAB_LOGIN=" + registryLogin)
		c = testCluster{l.user, prefix + "-hosts"}
		debian12, debian13 := bookwormImage(), hostImage("trixie")
		a, b, d = l.addHost("a", debian12, 0), l.addHost("b", debian13, 0), l.addHost("d", debian12, 0)
		far = l.addHost("far", debian12, 1, "--volume", "/mnt/disk")
		cp1, cp2, w1 = c.name+"-control-plane", c.name+"-control-plane2", c.name+"-worker"
		registry = l.startRegistry()
		controlPlanes = configOf(on(a), on(b), on(d))
		whole = configOf(on(a), on(b), on(d), `{role: worker, env: {GREETING: 'a "b" $(c) \d'}, ssh: {host: `+far+"}}")
		// What is the host's own must outlast the cluster.
		onHost(far, `echo kept >/mnt/disk/file; iptables -N THEIRS; iptables -A FORWARD -j THEIRS; iptables -P FORWARD DROP
			mkdir -p /etc/cni/net.d; touch /etc/cni/net.d/99-theirs.conf.off`)
		before = map[string][]string{}
		for _, host := range []string{a, b, d, far} {
			before[host] = listing(host)
		}
	})
	allAsBefore := func() {
		GinkgoHelper()
		for host, listed := range before {
			expectAsBefore(host, listed)
		}
	}

	It("refuses unknown host keys, and writes nothing in a dry run", func() {
		dryRun := []string{"create", "cluster", "--config", "-", "--dry-run"}
		said := c.typing(whole).mustFail(dryRun...)
		Expect(said).To(containAll("is not known (ssh-ed25519 SHA256:", "--accept-new-host-keys"))
		preview := c.typing(whole).mustRun(append(dryRun, "--accept-new-host-keys")...).Stdout
		Expect(preview).To(containAll("Preparing hosts: "+cp1, "Joining workers: "+w1))
		host("ssh-keygen", "-F", far, "-f", l.sshFile("known_hosts"))
		said = c.with("KINDLIKE_SUDO_PASSWORD=wrong").typing(whole).mustFail(dryRun...)
		Expect(said).To(ContainSubstring("sudo does not let ops in"))
		Expect(c.mustRun("get", "clusters").Stdout).NotTo(ContainSubstring(c.name))
		allAsBefore()
	})

	It("reports what is wrong with all hosts at once, and changes none", func() {
		id := onHost(b, "cat /etc/machine-id")
		onHost(a, `mv /usr/sbin/conntrack /root; systemd-run --quiet --unit squatter --collect /usr/sbin/sshd -D -p 6443
			until ss -tln | grep -q :6443; do sleep 0.1; done`)
		onHost(b, `echo "$1" >/etc/machine-id`, onHost(d, "cat /etc/machine-id"))
		onHost(far, "iptables -A OUTPUT -p tcp --dport 6443 -j REJECT --reject-with icmp-host-unreachable")
		said := c.typing(whole).mustFail("create", "cluster", "--config", "-")
		onHost(a, "mv /root/conntrack /usr/sbin; systemctl stop squatter")
		onHost(b, `echo "$1" >/etc/machine-id`, id)
		onHost(far, "iptables -D OUTPUT -p tcp --dport 6443 -j REJECT --reject-with icmp-host-unreachable")
		Expect(said).To(containAll(
			"host "+a+": it lacks the binaries conntrack", "the TCP ports [6443] are in use",
			"host "+d+": it has the same machine ID as "+b,
			"host "+far+": iptables (chain OUTPUT) blocks TCP 6443 (the API) to "+a))
		allAsBefore()
	})

	It("is made by apply after a connection was cut during the upload", func() {
		session := c.typing(controlPlanes).start("create", "cluster", "--config", "-")
		onHost(b, "timeout 300 sh -c 'until [ -e /opt/kindlike/bin/crictl ]; do sleep 0.05; done'")
		cutOff(b)
		Expect(finish(session)).To(failWith("host " + b))
		expectAsBefore(a, before[a])
		const identity = "stat -c '%i %y' /opt/kindlike/bin/containerd"
		uploaded := onHost(b, identity+"; systemctl start ssh")

		c.apply(controlPlanes, "--timeout", "10m")
		c.expectWell(3, 0)
		Expect(onHost(b, identity)).To(Equal(uploaded), "what was there is not sent again")
	})

	It("gets its worker from apply after a connection was cut during the join", func() {
		session := c.typing(whole).start(applyArgs()...)
		Eventually(session.Err).WithPolling(watchClosely).Should(gbytes.Say("• Joining workers"))
		cutOff(far)
		Expect(finish(session)).To(failWith("host " + far))
		onHost(far, "systemctl start ssh")
		c.apply(whole)
		k := c.expectWell(3, 1)
		Expect(k.systemSecrets()).To(BeEmpty())
		Expect(c.apply(whole).Stderr).To(ContainSubstring("is as the config says"))
		k.storeDataOn(map[string]string{corev1.LabelHostname: w1})
	})

	It("carries pods' traffic between subnets, and pulls from a private registry", func() {
		k := c.api(c.name)
		const serveBig = "mkdir /www; head -c 300000 /dev/zero >/www/big; httpd -f -p 0.0.0.0:8080 -h /www"
		server := k.startPod(pod(w1, serveBig), corev1.PodRunning)
		script := "until wget -qO /tmp/big http://%s:8080/big 2>/dev/null; do sleep 0.2; done; wc -c </tmp/big"
		Expect(k.runPod(pod(cp2, fmt.Sprintf(script, server.Status.PodIP)))).To(Equal("300000\n"))
		k.expectToPullFrom(registry, w1, cp2)
	})

	It("is managed by its name", func() {
		Expect(c.mustRun("get", "nodes", "-n", c.name).lines()).To(HaveExactElements(cp1, cp2, cp1+"3", w1))
		Expect(c.typing("in").run("exec", w1, "--", "sh", "-c", `id -u; cat; echo "$1"; exit 7`, "sh", "$(id) 'a b'")).To(
			And(HaveField("Status", 7), HaveField("Stdout", "0\nin$(id) 'a b'\n")))
		Expect(onHost(b, "kubectl get nodes -o name")).To(ContainSubstring(w1))
		Expect(onHost(far, "find /etc/kubernetes /root -name '*admin.conf' -o -name '*.key' -o -name config")).To(BeEmpty())
		Expect(onHost(far, "ls '/var/data root/containerd'")).To(ContainSubstring("snapshotter"))
		for _, service := range []string{"kubelet", "containerd"} {
			Expect(strings.Split(c.environOf(w1, service), "\n")).To(ContainElement(`GREETING=a "b" $(c) \d`))
		}
		c.loadImage("loaded:1", "loaded", "-n", c.name, "--nodes", w1)
		Expect(c.api(c.name).outputOf("loaded:1", w1)).To(Equal("loaded"))
		logs := c.mustRun("export", "logs", filepath.Join(c.dir, "logs"), "-n", c.name).line()
		Expect(filepath.Glob(filepath.Join(logs, cp2, "containers", "etcd-*"))).To(HaveLen(1))
		for _, host := range []string{a, far} {
			Expect(onHost(host, "journalctl --no-pager; cat /etc/kindlike/*.json")).NotTo(ContainSubstring("$ecret"))
		}
	})

	It("is taken over by another client with the config, and by one command at a time", func() {
		other := testCluster{l.asNewClient().with("LAB_LOGIN=" + registryLogin), c.name}
		intruder := strings.Replace(whole, "name: "+c.name, "name: intruder", 1)
		Expect(other.failApply(intruder)).To(ContainSubstring("it belongs to the cluster \"" + c.name))
		Expect(other.apply(whole).Stderr).To(ContainSubstring("is as the config says"))
		Expect(other.status().Healthy).To(BeTrue())

		stopping := c.start("stop", "node", w1)
		Eventually(stopping.Err).WithPolling(watchClosely).Should(gbytes.Say("• Stopping"))
		stopping.Signal(syscall.SIGSTOP)
		said := other.mustFail("start", "node", w1, "--timeout", "15s")
		stopping.Signal(syscall.SIGCONT)
		Expect(said).To(ContainSubstring(fmt.Sprintf("locked by 'stop' (process %d", stopping.Command.Process.Pid)))
		Expect(finish(stopping).Status).To(BeZero())
		Expect(onHost(far, "crictl ps --quiet")).To(BeEmpty())
		other.mustRun("start", "node", w1)
	})

	It("takes no host of another cluster with the same name", func() {
		other := testCluster{l.asNewClient().with("LAB_LOGIN=" + registryLogin), c.name}
		stranger := l.addHost("stranger", hostImage("trixie"), 0)
		other.apply(configOf(on(stranger)), "--accept-new-host-keys", "--timeout", "10m")
		said := c.mustFail("create", "node", "--host", stranger, "-n", c.name, "--accept-new-host-keys")
		Expect(said).To(ContainSubstring("another cluster that is also named"))
		Expect(c.mustRun("get", "nodes", "-n", c.name, "-o", "json").Stdout).NotTo(ContainSubstring(stranger))
		docker("kill", stranger)
		other.mustRun("delete", "cluster", "-n", c.name, "--yes", "--forget")
		Expect(c.status().Problems).To(BeEmpty())
	})

	It("outlives its first control plane, through a tunnel too", func() {
		tunnelled := c.with("KUBECONFIG=" + filepath.Join(c.dir, "tunnelled"))
		tunnelled.kubeconfig = filepath.Join(c.dir, "tunnelled")
		tunnel := tunnelled.start("tunnel", "-n", c.name)
		Eventually(tunnel.Out).Should(gbytes.Say(`https://127\.0\.0\.1:\d+`))
		writes := tunnelled.api(c.name).startWriter()
		writes.expectProgress()

		docker("kill", a)
		writes.expectNothingLost()
		Expect(finish(tunnel.Interrupt()).Status).To(BeZero())
		Expect(c.status().Problems).To(ContainElement(ContainSubstring(cp1 + " cannot be reached")))
		c.mustRun("export", "kubeconfig", "-n", c.name)
		Expect(c.api(c.name).runPod(pod(w1, "echo alive"))).To(Equal("alive\n"))
	})

	It("has that control plane removed once its host is back, and added again", func() {
		Expect(c.mustFail("delete", "node", cp1, "--yes")).To(containAll("host "+a, "when the host is back"))
		Expect(c.status().Etcd).To(HaveLen(3), "nothing is changed")
		docker("start", a)
		awaitSSH(a)
		Expect(c.mustFail("delete", "node", cp1)).To(ContainSubstring("pass --yes"))
		c.mustRun("delete", "node", cp1, "--yes")
		expectAsBefore(a, before[a])
		Expect(strings.Fields(onHost(far, "cat /etc/kindlike/backends"))).To(HaveLen(2))
		c.expectWell(2, 1)

		Expect(c.mustRun("create", "node", "--role", "control-plane", "--host", a, "-n", c.name).line()).To(Equal(cp1))
		Expect(strings.Fields(onHost(far, "cat /etc/kindlike/backends"))).To(HaveLen(3))
		c.expectWell(3, 1)
	})

	It("asks before apply --prune wipes a host, and moves the volume of one that is stopped", func() {
		c.mustRun("stop", "node", w1)
		Expect(c.failApply(controlPlanes, "--prune")).To(containAll("default/data would move from "+w1, "pass --yes"))
		Expect(onHost(far, "cat /var/local-path-provisioner/*/file")).To(Equal("first"))
		Expect(c.apply(controlPlanes, "--prune", "--yes").Stderr).To(ContainSubstring("Moved the volume default/data"))
		expectAsBefore(far, before[far])
		c.expectWell(3, 0).expectData()
		c.apply(whole)
	})

	It("comes back after every host reboots", func() {
		docker("restart", "--time", "5", a, b, d, far)
		// These do not outlast a reboot, and the listing has them.
		onHost(far, "iptables -N THEIRS; iptables -A FORWARD -j THEIRS; iptables -P FORWARD DROP")
		c.mustRun("start", "cluster", "-n", c.name)
		c.expectWell(3, 1).expectData()
	})

	It("refuses a host whose key has changed", func() {
		onHost(far, "mkdir /run/old; mv /etc/ssh/ssh_host_* /run/old; ssh-keygen -A; systemctl restart ssh")
		known := must(os.ReadFile(l.sshFile("known_hosts")))
		said := c.mustFail("exec", w1, "--accept-new-host-keys", "--", "true")
		onHost(far, "mv /run/old/* /etc/ssh; systemctl restart ssh")
		Expect(said).To(containAll("the host key of "+far+" has changed", "ssh-keygen -f"))
		Expect(os.ReadFile(l.sshFile("known_hosts"))).To(Equal(known))
	})

	It("stops the hosts that answer when one does not", func() {
		cutOff(d)
		Expect(c.mustFail("stop", "node", cp1+"3", w1)).To(ContainSubstring("host " + d))
		Expect(onHost(far, "systemctl is-active kubelet || true")).To(Equal("inactive"))
		onHost(d, "systemctl start ssh")
	})

	It("leaves its hosts as it found them, and never deletes through a mount", func() {
		// As a storage driver does for a pod.
		onHost(far, `volume=$(ls -d /var/lib/kubelet/pods/*/volumes | head -n 1)/disk
			mkdir "$volume"; mount --bind /mnt/disk "$volume"`)
		onHost(b, "rm /root/.kube/config; echo theirs >/root/.kube/config")
		Expect(c.mustFail("delete", "cluster", "-n", c.name)).To(ContainSubstring("pass --yes"))
		cutOff(d)
		Expect(c.mustFail("delete", "cluster", "-n", c.name, "--yes")).To(ContainSubstring("host " + d))
		Expect(c.mustRun("get", "nodes", "-n", c.name).lines()).To(HaveExactElements(cp1 + "3"))
		onHost(d, "systemctl start ssh")
		c.mustRun("delete", "cluster", "-n", c.name, "--yes")

		Expect(onHost(b, "cat /root/.kube/config; rm -r /root/.kube")).To(Equal("theirs"))
		allAsBefore()
		Expect(onHost(far, "cat /mnt/disk/file")).To(Equal("kept"))
		Expect(c.mustRun("get", "clusters").Stdout + c.kubeconfigText()).NotTo(ContainSubstring(c.name))
	})
})
