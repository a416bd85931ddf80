//go:build e2e

// Package e2e drives the built binary against real clusters. "make e2e" runs it.
package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/format"
)

// prefix starts the name of everything that the suite makes on the engine. It touches nothing else.
const prefix = "kle2e"

// suite is what all specs share.
var suite struct {
	binary, source, nodeImage, network string
}

func TestE2E(t *testing.T) {
	RegisterFailHandler(Fail)
	// Waits end as soon as their condition holds, so a long limit costs nothing on a fast machine.
	SetDefaultEventuallyTimeout(3 * time.Minute)
	SetDefaultEventuallyPollingInterval(200 * time.Millisecond)
	format.MaxLength = 20_000
	// Ginkgo's summary only names the failed specs, and the end of a log is often all that is kept.
	var failed []SpecReport
	ReportAfterSuite("collect the failures", func(report Report) {
		failed = report.SpecReports.WithState(types.SpecStateFailureStates)
	})
	RunSpecs(t, "kindlike")
	for _, spec := range failed {
		t.Errorf("%s\n%s", spec.FullText(), spec.FailureMessage())
	}
}

var _ = BeforeSuite(func() {
	// A copy shows that the binary needs nothing from the checkout.
	binary, err := os.ReadFile("../bin/kindlike")
	Expect(err).NotTo(HaveOccurred(), "run 'make build' first")
	suite.binary = filepath.Join(sharedTempDir(), "kindlike")
	Expect(os.WriteFile(suite.binary, binary, 0o755)).To(Succeed())

	removeLeftovers()
	DeferCleanup(removeLeftovers)
	// packages works where upstream cannot be reached, but not every machine has its conda client.
	suite.source = "release"
	for _, client := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(client); err == nil {
			suite.source = "packages"
		}
	}
	suite.source = cmp.Or(os.Getenv("KINDLIKE_E2E_SOURCE"), suite.source)
	suite.network = newNetwork("main", true)
	suite.nodeImage = newUser().mustRun("build", "node-image").line()
})

func needPackages() {
	if suite.source != "packages" {
		Skip("this needs the packages source, and the suite builds from release")
	}
}

// sharedTempDir is a temporary directory that other users may read.
func sharedTempDir() string {
	dir, err := os.MkdirTemp("", prefix)
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(os.RemoveAll, dir)
	Expect(os.Chmod(dir, 0o755)).To(Succeed())
	return dir
}

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

func readFile(path string) string {
	GinkgoHelper()
	return string(must(os.ReadFile(path)))
}
