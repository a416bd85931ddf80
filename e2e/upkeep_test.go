//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func problemWith(check, remedy string) OmegaMatcher {
	return ContainElement(And(
		HaveField("Check", check), HaveField("Verdict", cluster.VerdictProblem),
		HaveField("Remedy", ContainSubstring(remedy))))
}

var _ = Describe("doctor", func() {
	noProxy := []string{"HTTP_PROXY=", "HTTPS_PROXY=", "http_proxy=", "https_proxy="}
	problems := func(u user, flags ...string) []cluster.Finding {
		GinkgoHelper()
		r := u.run(append([]string{"doctor", "-o", "json"}, flags...)...)
		Expect(r.Status).To(Equal(1))
		return decoded[[]cluster.Finding](r)
	}

	It("makes every check, passes a machine that runs clusters, and leaves nothing", func() {
		before := inventory()
		findings := decoded[[]cluster.Finding](newUser().with(noProxy...).mustRun("doctor", "-o", "json"))
		passes := HaveField("Verdict", BeElementOf(cluster.VerdictOK, cluster.VerdictWarning))
		Expect(findings).To(And(HaveLen(8), HaveEach(passes)))
		instances := host("cat", "/proc/sys/fs/inotify/max_user_instances")
		Expect(findings).To(ContainElement(HaveField("Detail", HavePrefix(instances+" instances"))))
		Expect(inventory()).To(ConsistOf(before))
	})

	It("finds a cluster that is too large, a proxy on loopback, and a subnet that the host has", func() {
		u := newUser().with("HTTPS_PROXY=http://user:secret@127.0.0.1:3128")
		Expect(problems(u, "--control-planes", "249")).To(And(
			problemWith("memory", "fewer nodes"), problemWith("proxies", "http://host.kindlike.internal:3128")))
		Expect(u.run("doctor").Stdout).To(And(ContainSubstring("127.0.0.1:3128"), containNone("secret")))

		other := newNetwork("vpn", true)
		DeferCleanup(removeNetwork, other)
		overlapping := newUser().typing(kindHeader + "networking: {podSubnet: " + subnetOf(other) + "}")
		Expect(problems(overlapping, "--config", "-")).To(problemWith("subnets", "podSubnet"))
	})

	It("explains an engine that refuses privileged containers", func() {
		Expect(problems(newUser().with(gatedEngine(0o600, refusePrivileged)))).To(problemWith("engine", "allow them"))
	})

	It("has create warn for the size asked for", Label("full"), func() {
		u := newUser().with(noProxy...).with(gatedEngine(0o600, func(path string, _ []byte) string {
			if strings.HasSuffix(path, "/containers/create") {
				return "no container is wanted here"
			}
			return ""
		}))
		name := clusterName("huge")
		Expect(u.failCreate(name, "--control-planes", "249")).To(ContainSubstring("Warning: memory:"))
		Expect(u.failCreate(name)).NotTo(ContainSubstring("Warning"))
	})
})

var _ = Describe("prune", func() {
	It("lists and removes what is outdated or left over, and nothing in use", func() {
		u := newUser()
		u = u.with("KINDLIKE_CACHE_DIR=" + filepath.Join(u.dir, "cache"))
		prune := func(flags ...string) (names []string) {
			for _, item := range decoded[[]cluster.Pruned](u.mustRun(append([]string{"prune", "-o", "json"}, flags...)...)) {
				names = append(names, item.Name)
			}
			return names
		}
		if others := prune("--dry-run"); len(others) > 0 {
			Skip(fmt.Sprintf("this would remove %q, which the suite did not make; run 'kindlike prune' first", others))
		}

		removeNewImagesLater()
		outdated := func(n int) string {
			tag := fmt.Sprintf("kindlike/node:v1.34.3-packages-%012d", n)
			source := docker("create", "--name", prefix+"-outdated", "--network", "none", suite.nodeImage)
			defer removeContainers([]string{source})
			docker("commit", "--change", fmt.Sprint("LABEL n=", n), source, tag)
			return tag
		}
		old, held, named := outdated(1), outdated(2), outdated(3)
		DeferCleanup(removeContainers, []string{docker("create", "--name", prefix+"-holder", "--network", "none", held)})
		docker("tag", named, prefix+"/mine:v1")
		DeferCleanup(func() { docker("rmi", prefix+"/mine:v1") })
		stray := clusterName("gone") + "-forward-1-tcp"
		docker("create", "--name", stray, "--network", "none",
			"--label", "io.x-k8s.kind.cluster="+prefix+"-gone", "--label", "io.x-k8s.kind.role=forward", suite.nodeImage)

		entry := func(name, ending string) string {
			u.write("cache/"+name+".lock", "")
			return u.write("cache/"+name+ending, "content")
		}
		current, recent := entry("bundles/"+filepath.Base(suiteBundle()), ""), entry("downloads/recent", "")
		oldBundle := entry("bundles/kubeadm-v1.34.3-amd64-packages-000000000000", "")
		partial, aged := entry("parts/cut", ".partial"), entry("downloads/aged", "")
		foreign := u.write("cache/downloads/holiday.jpg", "not kindlike's")
		for _, path := range []string{aged, foreign} {
			Expect(os.Chtimes(path, time.Time{}, time.Now().AddDate(0, -2, 0))).To(Succeed())
		}

		before, gone := inventory(), []string{old, stray, oldBundle, partial, aged}
		Expect(prune("--dry-run")).To(ConsistOf(gone))
		inUse := BeElementOf(suite.nodeImage, held, named, foreign)
		Expect(prune("--dry-run", "--all")).To(And(ContainElements(current, recent), Not(ContainElement(inUse))))
		Expect(inventory()).To(ConsistOf(before))

		Expect(prune()).To(ConsistOf(gone))
		kept := slices.DeleteFunc(before, func(name string) bool { return slices.Contains(gone, name) })
		Expect(inventory()).To(ConsistOf(kept))
		Expect([]string{current, recent, foreign}).To(HaveEach(BeAnExistingFile()))
		Expect([]string{oldBundle, partial, aged}).To(HaveEach(Not(BeAnExistingFile())))
		Expect(prune()).To(BeEmpty())
	})
})
