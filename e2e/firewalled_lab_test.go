//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
)

// These make a stock host what an operator has. Each lets SSH in, and nothing else.
const (
	installPackages = "apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "

	withUFW = installPackages + `ufw; ufw default deny incoming; ufw allow 22/tcp; ufw --force enable; systemctl enable ufw
sysctl net.ipv4.conf.all.accept_redirects=0`
	// The file's last line has no end.
	withNftables = installPackages + `nftables
printf %s 'flush ruleset
table inet filter {
	chain input {
		type filter hook input priority filter; policy drop;
		ct state established,related accept
		iif lo accept
		meta l4proto { 1, 58 } accept
		tcp dport 22 accept
	}
	chain forward {
		type filter hook forward priority filter; policy drop;
	}
}' >/etc/nftables.conf
systemctl enable --now nftables`
	withFirewalld = installPackages + `firewalld; systemctl enable --now firewalld; firewall-cmd --state`

	withBanner = `sed -i '1i echo "Welcome to $HOSTNAME"; echo "Mind the quota" >&2' /home/ops/.bashrc`
	// It has port 8000.
	withOtherService = `mkdir /srv/www; echo theirs >/srv/www/index.html
systemd-run --quiet --unit theirs sh -c 'echo a line of another service; exec busybox httpd -f -p 8000 -h /srv/www'`
)

// stockHost starts a host, sets it up, and returns its name and address.
func (l *lab) stockHost(name string, scripts ...string) (host, address string) {
	GinkgoHelper()
	host = l.addHost(name, stockImage(), 0)
	for _, script := range scripts {
		onHost(host, script)
	}
	return host, l.address(0, 10+l.made)
}

// paste runs the lines that a refusal has for each host, unchanged and as the user who logs in.
// hosts maps addresses to names.
func paste(said string, hosts map[string]string) {
	GinkgoHelper()
	blocks := strings.Split(said, "\n# On ")[1:]
	Expect(blocks).NotTo(BeEmpty(), said)
	for _, block := range blocks {
		address, lines, _ := strings.Cut(block, "\n")
		// This stands for the user's typing of the password.
		onHost(hosts[address], `echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/pasting
su ops --login --command "set -eo pipefail; $1"; rm /etc/sudoers.d/pasting`, lines)
	}
}

// fetch is a script that prints a page, or nothing.
func fetch(address string, port int) string {
	return fmt.Sprintf("busybox timeout 2 busybox wget -q -O - http://%s:%d/ 2>/dev/null || true", address, port)
}

// capture returns what crosses a host's link during a call.
func capture(host string, during func()) string {
	GinkgoHelper()
	const tcpdump = "echo $$ >/run/capture.pid; exec tcpdump -i eth0 -n -l -A --immediate-mode not port 22"
	command := exec.Command("docker", "exec", host, "sh", "-c", tcpdump)
	session := must(gexec.Start(command, nil, nil))
	Eventually(session.Err).Should(gbytes.Say("listening on"))
	during()
	Eventually(session.Out).Should(gbytes.Say(`\.4789: `))
	onHost(host, `kill "$(cat /run/capture.pid)"`)
	return string(session.Wait(commandLimit).Out.Contents())
}
