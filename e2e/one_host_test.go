//go:build e2e

package e2e

import (
	. "github.com/onsi/ginkgo/v2"
)

var _ = It("One host gets a usable cluster, and is left as it was found", func() {
	l := newLab("single")
	machine := l.addHost("a", bookwormImage(), 0)
	c, before := testCluster{l.user, prefix + "-single"}, listing(machine)
	c.apply(c.configWith("{ssh: {host: "+machine+"}}")+jumpSSH, "--accept-new-host-keys")
	c.api(c.name).expectUsable(1)
	c.mustRun("delete", "cluster", "-n", c.name, "--yes")
	expectAsBefore(machine, before)
})
