//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"runtime"

	. "github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega/gexec"
)

var _ = DescribeTable("Creates in a row pass with no pod restart", Label("full", "soak"), func(count, busyCores int) {
	for range busyCores {
		spinner := must(gexec.Start(exec.Command("sh", "-c", "while :; do :; done"), nil, nil))
		DeferCleanup(func() { spinner.Kill().Wait() })
	}
	u, name := newUser(), clusterName("soak")
	for i := range count {
		flags := []string{"--workers", "0"}
		switch i % 10 {
		case 4:
			flags = []string{"--workers", "2"}
		case 9:
			flags = []string{"--control-planes", "3"}
		}
		By(fmt.Sprint("create ", i+1, " ", flags))
		u.create(name, flags...)
		k := u.api(name)
		k.expectUsable(len(containersOf(name)) - 1)
		k.expectNoRestarts()
		u.mustRun("delete", "cluster", "--name", name)
	}
},
	Entry("fifty", 50, 0),
	Entry("ten with every core kept busy", 10, runtime.NumCPU()),
)
