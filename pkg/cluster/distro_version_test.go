package cluster_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

const distroHeader = "kind: Cluster\napiVersion: kindlike/v1alpha1\ndistro: "

func TestDistrosAskForVersionsThatTheyHaveAndCanUse(t *testing.T) {
	const ipv6 = "k0s\nnetworking: {ipFamily: ipv6}"
	const ipv6First = "k0s\nnetworking: {ipFamily: dual, serviceSubnet: 'fd00:1::/112,10.9.0.0/16'}"
	for _, test := range []struct{ config, asked, want string }{
		{"k0s", "", "v1.37.1"},
		{"k3s", "", "v1.37.1"},
		{"k0s", "1.34", "v1.34.10"},
		{"k3s", "1.30", "v1.30.14"},
		{"k0s", "1.32.10", "v1.32.10"},
		{"k0s", "1.33.6", "v1.33.6"},
		{"k0s", "1.31", "k0s 1.31.14 is too old"},
		{"k0s", "1.32.8", "such as 1.32.13, 1.33.13, 1.34.10"},
		{"k0s", "1.33.4", "k0s 1.33.4 is too old"},
		{ipv6, "1.34.1", "IPv6 alone takes 1.34.2"},
		{ipv6, "1.34.2", "v1.34.2"},
		{ipv6First, "1.33", "such as 1.34.10"},
		{ipv6First, "1.34.1", "v1.34.1"},
	} {
		for _, provider := range []string{"", "\nprovider: ssh\nnodes: [{ssh: {host: a}}]"} {
			g := NewWithT(t)
			plan, err := planOf(t, distroHeader+test.config+provider, test.asked)
			if !strings.HasPrefix(test.want, "v") {
				g.Expect(err).To(MatchError(ContainSubstring(test.want)))
				continue
			}
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(plan.Nodes[0].KubernetesVersion).To(Equal(test.want))
		}
	}
}

// The binary gets its version as k0s does in its Makefile (v1.34.3): from the linker, with no symbols or paths left.
func TestAnOldDistroBinaryIsRefusedWithoutBeingRun(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	const source = "package main\n\nvar version string\n\nfunc main() { println(version) }\n"
	g.Expect(os.WriteFile(filepath.Join(dir, "main.go"), []byte(source), 0o644)).To(Succeed())
	const ldflags = "-ldflags=-s -w -X main.version=v1.33.4+k0s.0"
	build := exec.CommandContext(t.Context(), "go", "build", "-trimpath", ldflags, "-o=old", "main.go")
	build.Dir, build.Env = dir, append(os.Environ(), "GOOS=linux", "CGO_ENABLED=0")
	g.Expect(build.CombinedOutput()).To(BeEmpty())
	old, err := os.ReadFile(filepath.Join(dir, "old"))
	g.Expect(err).NotTo(HaveOccurred())
	newer := strings.ReplaceAll(string(old), "v1.33.4+", "v1.33.6+")
	g.Expect(os.WriteFile(filepath.Join(dir, "new"), []byte(newer), 0o755)).To(Succeed())

	with := func(binary string) string { return distroHeader + "k0s\ndistroBinary: " + filepath.Join(dir, binary) }
	g.Expect(planOf(t, with("old"), "1.33.13")).Error().To(MatchError(ContainSubstring("k0s 1.33.4 is too old")))
	g.Expect(planOf(t, with("new"), "1.33.4")).Error().NotTo(HaveOccurred())
	g.Expect(planOf(t, with("unread"), "1.31")).Error().To(MatchError(ContainSubstring("k0s 1.31 is too old")))
}
