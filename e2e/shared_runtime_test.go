//go:build e2e

package e2e

import (
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = It("Hosts keep their containerd, and take a copied bundle and the user's endpoint", Label("full"), func() {
	l := newLab("own")
	image := hostImage("trixie", "containerd")
	hosts := []string{l.addHost("a", image, 0), l.addHost("b", image, 0)}
	c := testCluster{l.with("KINDLIKE_SOURCE="), prefix + "-own"}
	bundle := l.mustRun("build", "bundle", filepath.Join(l.dir, "bundle")).line()
	config := c.configWith("{ssh: {host: "+l.address(0, 11)+"}}", "{role: worker, ssh: {host: "+l.address(0, 12)+"}}") +
		directSSH + "controlPlaneEndpoint: " + l.address(0, 11) + ":6443\n"
	flags := []string{"--accept-new-host-keys", "--source", bundle}

	const state = "systemctl show --property MainPID containerd; ctr --namespace k8s.io images list --quiet"
	before, containerd := map[string][]string{}, map[string]string{}
	for _, host := range hosts {
		// The test machine may withhold the capability that this needs.
		onHost(host, `config=/etc/containerd/config.toml
			sed -i '/\[plugins."io.containerd.grpc.v1.cri"\]/a restrict_oom_score_adj = true' $config
			systemctl restart containerd`)
		before[host], containerd[host] = listing(host), onHost(host, state)
	}
	Expect(c.failApply(config+"dataRoot: /srv", flags...)).To(ContainSubstring("dataRoot cannot be applied"))
	c.apply(config, flags...)
	c.api(c.name).expectUsable(2)
	Expect(onHost(hosts[1], "ls /opt/kindlike/bin /etc/systemd/system")).To(containNone("containerd", "runc", "balancer"))

	c.mustRun("delete", "cluster", "-n", c.name, "--yes")
	for _, host := range hosts {
		Expect(onHost(host, state)).To(Equal(containerd[host]))
		// Its own directories are its business.
		expectAsBefore(host, before[host], "/var/lib/containerd/")
	}
})
