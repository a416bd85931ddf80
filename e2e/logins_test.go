//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
)

var _ = Describe("Logging in to a host", Ordered, func() {
	var (
		l             *lab
		name, address string
		// u has a known_hosts, and no key or password until a spec gives one.
		u user
	)
	BeforeAll(func() {
		l = newLab("logins")
		name, address = l.addHost("one", hostImage("trixie"), 0), l.address(0, 11)
		// ssh saves the kind of key that it prefers, which need not be the one that we would.
		known := address + " " + onHost(name, "cat /etc/ssh/ssh_host_rsa_key.pub")
		Expect(os.WriteFile(l.sshFile("known_hosts"), []byte(known), 0o600)).To(Succeed())
	})
	BeforeEach(func() { u = l.asNewClient().with("KINDLIKE_SSH_PASSPHRASE=") })
	check := func(host string) []string {
		return createArgs(prefix+"-login", "--control-plane-host", host, "--dry-run")
	}
	inDotSSH := func(name string) string { return filepath.Join(u.dir, ".ssh", name) }
	configure := func(text string) {
		Expect(os.WriteFile(inDotSSH("config"), []byte(text), 0o600)).To(Succeed())
	}

	It("says what it tried when nothing works", func() {
		configure("IdentityFile ~/.ssh/lab")
		said := u.mustFail(check("ops@" + address)...)
		Expect(said).To(containAll("cannot log in", "it needs a passphrase", "KINDLIKE_SSH_PASSWORD"))
	})

	It("takes a password, which serves sudo too", func() {
		u.with("KINDLIKE_SSH_PASSWORD="+opsPassword, "KINDLIKE_SUDO_PASSWORD=").mustRun(check("ops@" + address + ":22")...)
	})

	It("takes a key from the agent, as root", func() {
		socket, key := filepath.Join(u.dir, "agent"), inDotSSH("elsewhere")
		agent, err := gexec.Start(exec.Command("ssh-agent", "-D", "-a", socket), nil, GinkgoWriter)
		Expect(err).NotTo(HaveOccurred())
		DeferCleanup(func() { agent.Kill().Wait() })
		Eventually(socket).Should(BeAnExistingFile())
		host("ssh-keygen", "-q", "-t", "rsa", "-N", "", "-f", key)
		host("env", "SSH_AUTH_SOCK="+socket, "ssh-add", key)
		onHost(name, `mkdir -p /root/.ssh; echo "$1" >/root/.ssh/authorized_keys`, readFile(key+".pub"))
		u.with("SSH_AUTH_SOCK=" + socket).mustRun(check("root@" + address)...)
	})

	It("takes a certificate, by an alias and a ProxyCommand, with sudo that needs no password", func() {
		host("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", inDotSSH("ca"))
		host("ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", inDotSSH("id_ecdsa"))
		host("ssh-keygen", "-q", "-s", inDotSSH("ca"), "-I", "test", "-n", "ops", inDotSSH("id_ecdsa.pub"))
		onHost(name, `echo "cert-authority $1" >/home/ops/.ssh/authorized_keys
			echo 'ops ALL=NOPASSWD: ALL' >/etc/sudoers.d/ops`, readFile(inDotSSH("ca.pub")))
		proxy := "docker exec -i " + l.gate + " bash -c 'exec 3<>/dev/tcp/%h/%p; cat <&3 & cat >&3'"
		configure(fmt.Sprintf("Host box\n  HostName %s\n  User ops\n  ProxyCommand %s\n", address, proxy))
		u.with("KINDLIKE_SUDO_PASSWORD=").mustRun(check("box")...)
	})
})
