//go:build e2e

package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// These config lines reach the lab's hosts, directly or through its jump host.
const (
	directSSH = "provider: ssh\nssh: {user: ops, identityFile: ~/.ssh/lab}\n"
	jumpSSH   = "provider: ssh\nssh: {user: ops, identityFile: ~/.ssh/lab, proxyJump: gate}\n"
)

// opsPassword is the one that testdata/host-image.sh sets.
const opsPassword = "it's a $ecret"

// hostImage returns a Debian with OpenSSH and no Kubernetes. Like node images, it is kept for the next run.
func hostImage(release string, extra ...string) string {
	GinkgoHelper()
	return buildHostImage(release, append([]string{"iptables", "conntrack"}, extra...), nil)
}

func bookwormImage() string { return hostImage("bookworm", "docker-registry") }

// stockImage lacks iptables and conntrack. Its only package source is on its disk, with those and three firewalls.
func stockImage() string {
	GinkgoHelper()
	installable := []string{"iptables", "conntrack", "nftables", "ufw", "firewalld"}
	return buildHostImage("trixie", []string{"busybox", "tcpdump"}, installable)
}

func buildHostImage(release string, installed, installable []string) string {
	GinkgoHelper()
	const base = "systemd,systemd-sysv,dbus,openssh-server,sudo,iproute2,procps"
	packages := strings.Join(append([]string{base}, installed...), ",")
	recipe := fmt.Sprint(release, packages, installable,
		readFile("testdata/host-image.sh"), readFile("testdata/host-boot.sh"))
	image := fmt.Sprintf("kindlike/test-host:%s-%.6x", release, sha256.Sum256([]byte(recipe)))
	if docker("images", "--quiet", image) != "" {
		return image
	}
	archive := filepath.Join(sharedTempDir(), "host.tar")
	scripts := sharedTempDir()
	Expect(os.CopyFS(scripts, os.DirFS("testdata"))).To(Succeed())
	hook := "--customize-hook=sh " + scripts + `/host-image.sh "$1" ` + strings.Join(installable, " ")
	args := []string{"--variant=apt", "--skip=output/dev", "--include=" + packages, hook, release, archive}
	mirrors, _ := exec.Command("apt-get", "indextargets", "--format", "$(REPO_URI)",
		"Origin: Debian", "Label: Debian", "Identifier: Packages").Output()
	if mirror, _, _ := strings.Cut(string(mirrors), "\n"); strings.HasPrefix(mirror, "http") {
		args = append(args, mirror)
	}
	host("mmdebstrap", args...)
	docker("import", "--change", `ENTRYPOINT ["/usr/local/sbin/host-boot"]`,
		"--change", "STOPSIGNAL SIGRTMIN+3", "--change", "ENV container=docker", archive, image)
	return image
}

// lab is two subnets, and a jump host that routes between them.
type lab struct {
	user
	gate     string
	networks [2]string
	subnets  [2]netip.Prefix
	made     int
}

func newLab(name string) *lab {
	GinkgoHelper()
	for _, binary := range []string{"mmdebstrap", "ssh"} {
		if _, err := exec.LookPath(binary); err != nil {
			Skip("the test hosts need " + binary + ", which is not installed")
		}
	}
	l := &lab{user: newUser(), gate: prefix + "-" + name + "-gate"}
	// The engine must not rewrite or drop what the jump host routes.
	options := []string{"--opt", "com.docker.network.bridge.enable_ip_masquerade=false"}
	major, _, _ := strings.Cut(docker("version", "--format", "{{.Server.Version}}"), ".")
	if must(strconv.Atoi(major)) >= 28 {
		options = append(options, "--opt", "com.docker.network.bridge.gateway_mode_ipv4=nat-unprotected")
	}
	for i := range l.networks {
		l.networks[i] = newNetwork(fmt.Sprint(name, i), true, options...)
		DeferCleanup(removeNetwork, l.networks[i])
		l.subnets[i] = netip.MustParsePrefix(subnetOf(l.networks[i]))
	}
	l.user = l.asNewClient()
	l.boot(l.gate, bookwormImage(),
		"--network", l.networks[0], "--ip", l.address(0, 2), "--sysctl", "net.ipv4.ip_forward=1")
	docker("network", "connect", "--ip", l.address(1, 2), l.networks[1], l.gate)
	return l
}

// asNewClient returns a user on another machine, who has the lab's key and knows nothing of any cluster.
func (l *lab) asNewClient() user {
	GinkgoHelper()
	u := newUser()
	dir := filepath.Join(u.dir, ".ssh")
	Expect(os.Mkdir(dir, 0o700)).To(Succeed())
	if _, err := os.Stat(l.sshFile("lab")); err != nil {
		host("ssh-keygen", "-q", "-t", "ed25519", "-N", "open sesame", "-f", filepath.Join(dir, "lab"))
	} else {
		host("cp", "-p", l.sshFile("lab"), l.sshFile("lab.pub"), l.sshFile("known_hosts"), dir)
	}
	config := "Host gate\n  HostName " + l.address(0, 2) + "\n  User ops\n  IdentityFile ~/.ssh/lab\n"
	Expect(os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600)).To(Succeed())
	// The bundle and the engine are still the real user's.
	return u.with("HOME="+u.dir, "KINDLIKE_CACHE_DIR="+cacheDir(), "DOCKER_HOST=unix://"+engineSocket(),
		"SSH_AUTH_SOCK=", "KINDLIKE_SSH_PASSPHRASE=open sesame", "KINDLIKE_SUDO_PASSWORD="+opsPassword)
}

func (l *lab) sshFile(name string) string { return filepath.Join(l.dir, ".ssh", name) }

func (l *lab) address(subnet, number int) string {
	octets := l.subnets[subnet].Addr().As4()
	octets[3] += byte(number)
	return netip.AddrFrom4(octets).String()
}

// addHost starts a host on one of the subnets, and returns its name.
func (l *lab) addHost(name, image string, subnet int, flags ...string) string {
	GinkgoHelper()
	l.made++
	name = strings.TrimSuffix(l.gate, "gate") + name
	l.boot(name, image, append(flags, "--network", l.networks[subnet], "--ip", l.address(subnet, 10+l.made),
		// A container inherits the engine's setting, and a real host has this one.
		"--sysctl", "net.ipv4.ip_forward=0",
		"--env", "ROUTER="+l.address(subnet, 2), "--env", "OTHER_SUBNET="+l.subnets[1-subnet].String())...)
	return name
}

func (l *lab) boot(name, image string, flags ...string) {
	GinkgoHelper()
	DeferCleanup(removeContainers, []string{name})
	run := []string{"run", "--detach", "--tty", "--name", name, "--hostname", name, "--privileged", "--cgroupns=private",
		"--tmpfs", "/run", "--tmpfs", "/tmp", "--volume", "/var"}
	docker(slices.Concat(run, flags, []string{image})...)
	awaitSSH(name)
	key := readFile(l.sshFile("lab.pub"))
	onHost(name, `install -d -o ops -m 700 /home/ops/.ssh; echo "$1" >/home/ops/.ssh/authorized_keys`, key)
}

func awaitSSH(name string) {
	GinkgoHelper()
	for _, check := range []string{"systemctl is-active ssh multi-user.target", "test ! -e /run/nologin"} {
		Eventually(func() error { return exec.Command("docker", "exec", name, "sh", "-c", check).Run() }).Should(Succeed())
	}
}

// onHost runs a script on a host by other means than the product's.
func onHost(name, script string, args ...string) string {
	GinkgoHelper()
	return docker(append([]string{"exec", name, "bash", "-euc", script, "bash"}, args...)...)
}

// cutOff ends a host's SSH connections, and takes no new ones.
func cutOff(name string) {
	GinkgoHelper()
	onHost(name, `systemctl stop ssh
		ss -Htnp state established '( sport = :22 )' | grep -o 'pid=[0-9]*' | cut -d= -f2 | xargs -r kill -9`)
}

// counters matches what sysctl prints, and is no setting.
const counters = `^(fs\.(aio-nr|dentry-state|file-nr|inode-nr|inode-state|quota\.)|` +
	`kernel\.(ns_last_pid|pty\.nr|random\.)|net\.netfilter\.nf_conntrack_count)`

// listing has all that kindlike could leave on a host. It leaves out what logging in and rebooting change,
// and the route that IPv6 adds a moment after the boot.
func listing(name string) []string {
	GinkgoHelper()
	return strings.Split(onHost(name, `
		find / /var -xdev \( -path /var/log/journal -o -path /var/tmp -o -path /var/lib/systemd \
			-o -path /var/lib/sudo -o -path /var/lib/wtmpdb -o -path '/var/log/wtmp*' -o -path /var/cache/ldconfig \
			-o -path /etc/ssh -o -name .sudo_as_admin_successful \) -prune -o -printf '%p %y %m %l\n' | sort -u
		find /etc /usr/local -type f ! -path '/etc/ssh/*' ! -name hosts ! -name resolv.conf -exec md5sum {} + | sort
		systemctl list-unit-files --no-legend | grep -v transient
		systemctl list-units --all --no-legend --plain 'kube*' 'containerd*' 'kindlike*' 'cri-*' | cut -d ' ' -f 1
		ip -brief link | cut -d ' ' -f 1 | cut -d @ -f 1
		ip route show table all | sed 's/ expires [^ ]*//; /^local fe80::.* dev eth/d'; ip rule; ip netns
		for binary in iptables ip6tables; do
			for table in filter nat mangle raw; do $binary -t $table -S | { grep -v DOCKER || true; }; done
		done 2>/dev/null
		if command -v nft >/dev/null; then nft --stateless list ruleset 2>/dev/null; fi
		sysctl -a 2>/dev/null | grep -vE "$1"
		findmnt --list --noheadings --output TARGET | grep -v -e ^/run/user -e ^/run/credentials | sort
		ps -eo comm= | grep -E 'kube|containerd|etcd|kindlike|pause|coredns' || true`, counters), "\n")
}

// expectAsBefore names only the lines that differ.
func expectAsBefore(name string, before []string, exceptBelow ...string) {
	GinkgoHelper()
	differences := map[string]string{}
	for _, line := range listing(name) {
		differences[line] = "new"
	}
	for _, line := range before {
		switch differences[line] {
		case "":
			differences[line] = "gone"
		case "new":
			differences[line] = "same"
		}
	}
	var changed []string
	for line, verdict := range differences {
		excepted := slices.ContainsFunc(exceptBelow, func(dir string) bool { return strings.HasPrefix(line, dir) })
		if verdict != "same" && !excepted {
			changed = append(changed, verdict+": "+line)
		}
	}
	Expect(changed).To(BeEmpty(), "on "+name)
}
