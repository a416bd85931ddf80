//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// denyOnePod keeps one address from the published pod of a node.
const denyOnePod = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: not-from-w2}
spec: {podSelector: {matchLabels: {"on": %q}}, ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [%s/32]}}]}]}
`

var _ = DescribeTableSubtree("Hosts with firewalls", Label("full"), Ordered, func(distro, encryption string) {
	var (
		l                         *lab
		c                         testCluster
		settings, bystander       string
		cp, w1, w2                string
		cpAt, w1At, w2At, otherAt string
		// hosts are by their addresses, and before and servers by their names.
		hosts   map[string]string
		before  map[string][]string
		servers map[string]published
	)
	BeforeAll(func() {
		settings = distroSettings(distro) + directSSH + "networking: {" + encryption + "}\n"
		l = newLab("real")
		c = testCluster{l.user, prefix + "-real"}
		cp, cpAt = l.stockHost("cp", withNftables)
		w1, w1At = l.stockHost("w1", withUFW, withOtherService)
		w2, w2At = l.stockHost("w2", withBanner)
		bystander, otherAt = l.stockHost("bystander", withOtherService)
		hosts = map[string]string{cpAt: cp, w1At: w1, w2At: w2}
		before = map[string][]string{}
		servers = map[string]published{}
	})
	create := func(flags ...string) []string {
		return append([]string{"create", "cluster", "--config", "-", "--accept-new-host-keys"}, flags...)
	}
	config := func() user {
		nodes := c.configWith("{role: control-plane, ssh: {host: "+cpAt+"}}", "{role: worker, ssh: {host: "+w1At+"}}")
		return c.typing(nodes + settings)
	}
	addWorker := func(address string, flags ...string) []string {
		return append([]string{"create", "node", "-n", c.name, "--host", address, "--accept-new-host-keys"}, flags...)
	}
	nodeOn := func(host string) string {
		return map[string]string{cp: c.name + "-control-plane", w1: c.name + "-worker", w2: c.name + "-worker2"}[host]
	}
	var planned string

	It("refuses once, with all that is wrong and the lines that mend it", func() {
		said := config().mustFail(create()...)
		Expect(said).To(containAll(
			"host "+cpAt+": it lacks the binaries conntrack, iptables", "host "+w1At+": it lacks the binaries conntrack;",
			"(chain input of table inet filter) blocks TCP 6443 (the API) from "+w1At,
			"(chain forward of table inet filter) blocks the forwarding",
			"ufw blocks TCP 10250 (the kubelet) from "+cpAt, "ufw blocks UDP 4789"))
		Expect(said).To(containNone("2380", "TCP 10250 (the kubelet) from "+w1At), "these are not used")
		paste(said, hosts)
		onHost(cp, "systemctl reload nftables")
		before[cp], before[w1] = listing(cp), listing(w1)

		planned = config().mustRun(create("--dry-run")...).Stdout
		Expect(planned).To(containAll(
			"/opt/kindlike\n", "kindlike-firewall.service", "Ports: TCP 6443 (the API)", "KINDLIKE-GUARD-PODS: "))
		expectAsBefore(cp, before[cp])
	})

	It("then makes the cluster, adding nothing that the dry run did not list", func() {
		config().mustRun(create()...)
		c.api(c.name).expectUsable(2)
		for _, chain := range regexp.MustCompile(`:(KINDLIKE-\S+)`).FindAllStringSubmatch(onHost(w1, "iptables-save"), -1) {
			Expect(planned).To(ContainSubstring(chain[1] + ": "))
		}
		added := onHost(w1, "find /etc /opt /usr/local -newer /etc/kindlike/host.json ! -type d")
		for _, file := range strings.Fields(added) {
			listed := file
			for listed != "/" && !strings.Contains(planned, " "+listed+"\n") {
				listed = filepath.Dir(listed)
			}
			Expect(listed).NotTo(Equal("/"), file+" is not in\n"+planned)
		}
		Expect(config().mustFail(create("--dry-run")...)).To(ContainSubstring("already exist"))
	})

	It("takes a second worker, whose .bashrc prints, and installs what that lacks", func() {
		if encryption != "" {
			// VXLAN is opened to each member by its address, so the hosts are no longer as they were found.
			said := c.mustFail(addWorker(w2At, "--install-packages")...)
			Expect(said).NotTo(ContainSubstring("mangle"), "the guard is no rule of the user's")
			paste(said, hosts)
			clear(before)
		}
		c.mustRun(addWorker(w2At, "--install-packages")...)
		Expect(c.typing("in").mustRun("exec", nodeOn(w2), "--", "cat")).To(Equal(result{Stdout: "in"}))
		Expect(c.status().Problems).To(BeEmpty())
		for _, host := range []string{cp, w1, w2} {
			servers[host] = c.api(c.name).publish(nodeOn(host))
		}
	})

	It("has the kubelet's own defaults, and keeps its images from being collected", func() {
		Expect(onHost(cp, "kubectl get --raw /api/v1/nodes/$1/proxy/configz", nodeOn(w1))).To(
			containAll(`"memory.available":"100Mi"`, `"imagefs.available":"15%"`, `"imageGCHighThresholdPercent":85`))
		Expect(onHost(cp, "pgrep -af kube-controller-manager")).To(containNone("hostpath", "lease-duration"))
		images := onHost(w1, "crictl images -o json")
		Expect(images).To(And(ContainSubstring(`"pinned": true`), containNone(`"pinned": false`)))
	})

	It("lets the bystander reach what is published, and no pod in any other way", func() {
		for host, server := range servers {
			var ways []string
			Eventually(func() []string {
				ways = server.reachedBy(bystander)
				return ways
			}).Should(ContainElement("node-port"), host)
			Expect(ways).To(ConsistOf("node-port", "host-port"), host)
			Expect(server.datagramsFrom(bystander, host)).To(BeEmpty(), host)
		}
		Expect(onHost(bystander, fetch(w1At, 8000))).To(BeEmpty(), "ufw keeps that closed")
	})

	It("hides pods' traffic on the link, unless told not to", func() {
		seen := capture(w1, func() {
			Expect(servers[w2].inPod(w2, fetch(servers[w1].pod.Status.PodIP, 80))).To(Equal(podsMarker))
		})
		Expect(strings.Contains(seen, podsMarker)).To(Equal(encryption != ""), seen)
		mtu := "1440"
		if encryption != "" {
			mtu = "1450"
		}
		Expect(servers[w2].inPod(w2, "cat /sys/class/net/eth0/mtu")).To(Equal(mtu))
	})

	It("repairs itself after the firewalls are reloaded, NetworkPolicy included", func() {
		onHost(cp, `kubectl apply -f - <<<"$1"`, fmt.Sprintf(denyOnePod, nodeOn(cp), servers[w2].pod.Status.PodIP))
		reached := func() []string {
			return []string{
				servers[cp].inPod(cp, fetch(otherAt, 8000)), servers[cp].inPod(cp, fetch(servers[w1].service.Spec.ClusterIP, 80)),
				servers[w1].inPod(w1, fetch(servers[cp].pod.Status.PodIP, 80)), onHost(bystander, fetch(cpAt, publishedHostPort)),
				servers[w2].inPod(w2, fetch(servers[cp].pod.Status.PodIP, 80)),
			}
		}
		asBefore := HaveExactElements("theirs", podsMarker, podsMarker, podsMarker, "")
		Eventually(reached).Should(asBefore)
		const reload = "systemctl reload nftables"
		for _, damage := range []string{reload, reload + "; ip link delete $(ls /sys/class/net | grep kindlike)"} {
			onHost(w1, "ufw reload")
			onHost(cp, damage)
			began := time.Now()
			Eventually(reached).Should(asBefore)
			GinkgoWriter.Printf("Repaired %s after %q, with 2s for the denied request.\n", time.Since(began), damage)
		}
		Expect(servers[cp].reachedBy(bystander)).To(ConsistOf("node-port", "host-port"))
	})

	It("is not called healthy while a firewall drops pods' packets, and names the rule to add", func() {
		onHost(cp, `nft add table inet later
			nft add chain inet later forward '{ type filter hook forward priority 10; policy drop; }'`)
		said := c.run("status", "-n", c.name)
		Expect(said.Status).To(Equal(1))
		Expect(said.Stdout).To(containAll(
			"pods on "+nodeOn(cp)+" cannot reach", "host "+cpAt+": nftables (chain forward of table inet later) blocks"))
		paste(said.Stdout, hosts)
		Expect(c.status().Problems).To(BeEmpty())
		onHost(cp, "nft delete table inet later")
	})

	It("takes a third worker, which has firewalld, and is no longer its peer once it is removed", func() {
		w3, w3At := l.stockHost("w3", withFirewalld)
		hosts[w3At] = w3
		said := c.mustFail(addWorker(w3At)...)
		Expect(said).To(containAll("firewalld blocks UDP 4789", "firewalld blocks the forwarding"))
		paste(said, hosts)
		found := listing(w3)
		name := c.mustRun(addWorker(w3At)...).line()
		server := c.api(c.name).publish(name)
		onHost(w3, "firewall-cmd --reload")
		Eventually(func() []string { return c.status().Problems }).Should(BeEmpty())
		Eventually(server.reachedBy).WithArguments(bystander).Should(ConsistOf("node-port", "host-port"))
		Expect(server.datagramsFrom(bystander, w3)).To(BeEmpty())

		// These are VXLAN's, and those of a WireGuard in userspace.
		const peers = `iptables-save; (printf 'get=1\n\n'; sleep 1) |
			kindlike-agent relay unix /run/wireguard/kindlike0.sock 2>&1 | grep endpoint || true`
		if onHost(w2, "ip link show type wireguard") == "" {
			Expect(onHost(w2, peers)).To(ContainSubstring(w3At))
		}
		Expect(c.mustRun("delete", "node", name, "--yes").Stderr).NotTo(ContainSubstring("export kubeconfig"))
		Eventually(onHost).WithArguments(w2, peers).Should(containNone(w3At))
		expectAsBefore(w3, found)
	})

	It("keeps its guard through a stop and a reboot", func() {
		c.mustRun("stop", "node", nodeOn(w2))
		docker("restart", "--time", "5", w2)
		awaitSSH(w2)
		const guard = "-A KINDLIKE-GUARD-ROUTING -i eth0 ! -o eth0 -j DROP"
		Eventually(onHost).WithArguments(w2, "iptables-save").Should(ContainSubstring(guard))
		c.mustRun("start", "node", nodeOn(w2))
		Expect(c.status().Problems).To(BeEmpty())
	})

	It("exports only the cluster's logs, for the user alone", func() {
		logs := c.mustRun("export", "logs", filepath.Join(c.dir, "logs"), "-n", c.name).line()
		var all strings.Builder
		Expect(filepath.WalkDir(logs, func(path string, entry fs.DirEntry, _ error) error {
			if entry.Type()&fs.ModeSymlink == 0 {
				Expect(must(entry.Info()).Mode().Perm()&0o077).To(BeZero(), path)
			}
			content, _ := os.ReadFile(path) // A directory has none.
			all.WriteString(strings.ReplaceAll(string(content), "\n", " ("+entry.Name()+")\n"))
			return nil
		})).To(Succeed())
		Expect(strings.Contains(all.String(), "containerd successfully booted")).To(BeTrue())
		key := onHost(w1, "cat /etc/kindlike/wireguard.key 2>/dev/null || echo no key")
		others := []string{"a line of another service", "Accepted publickey", "portmap: exit status", " ; COMMAND="}
		for _, private := range append(others, key) {
			Expect(regexp.MustCompile(".*" + regexp.QuoteMeta(private) + ".*").FindString(all.String())).To(BeEmpty())
		}
	})

	It("leaves each host as it found it", func() {
		c.mustRun("delete", "cluster", "-n", c.name, "--yes")
		for host, listed := range before {
			expectAsBefore(host, listed)
		}
		Expect(onHost(w1, fetch("127.0.0.1", 8000))).To(Equal("theirs"))
	})
},
	Entry("with kubeadm", "kubeadm", ""),
	Entry("with kubeadm and no encryption", "kubeadm", "encryption: none"),
	Entry("with k0s", "k0s", ""),
	Entry("with k3s", "k3s", ""),
)
