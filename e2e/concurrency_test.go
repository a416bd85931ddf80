//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
)

var _ = Describe("Creates at the same time", func() {
	It("all succeed with four names, sharing a kubeconfig and a network that none has made yet", Label("full"), func() {
		network := prefix + "-new"
		fence := sync.OnceFunc(func() { setFence(network, true) })
		u := newUser().onNetwork(network).with(gatedEngine(0o600, func(path string, body []byte) string {
			if strings.HasSuffix(path, "/containers/create") && strings.Contains(string(body), network) {
				fence()
			}
			return ""
		}))
		sessions := map[string]*gexec.Session{}
		for i := range 4 {
			name := clusterName(fmt.Sprint("parallel", i))
			sessions[name] = u.start(createArgs(name, "--timeout", "10m")...)
		}
		cas := map[string]bool{}
		for name, session := range sessions {
			Expect(finish(session)).To(HaveField("Status", 0))
			cas[u.onNode(name+"-control-plane", "cat /etc/kubernetes/pki/{ca.crt,sa.pub}")] = true
		}
		for name := range sessions {
			u.api(name).expectUsable(1)
		}
		Expect(cas).To(HaveLen(4))
		Expect(networksNamed(network, "kindlike-trial")).To(ConsistOf(network))
	})
})
