package singlebinary

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/containerd/platforms"
	. "github.com/onsi/gomega"
)

// commandsOf runs a script with a binary that only notes its arguments.
func commandsOf(t *testing.T, binary, script string, args ...string) string {
	if runtime.GOOS != "linux" {
		t.Skip("the script is for nodes")
	}
	g, dir := NewWithT(t), t.TempDir()
	const logger = "#!/bin/sh\necho \"$*\" >>\"$0.log\"\n"
	g.Expect(os.WriteFile(filepath.Join(dir, binary), []byte(logger), 0o755)).To(Succeed())
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	command := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	g.Expect(command.CombinedOutput()).To(BeEmpty())
	log, err := os.ReadFile(filepath.Join(dir, binary+".log"))
	g.Expect(err).NotTo(HaveOccurred())
	return string(log)
}

func TestTheImportAsksForOnePlatformAndLeavesNoArchive(t *testing.T) {
	g, archive := NewWithT(t), filepath.Join(t.TempDir(), "images.tar")
	g.Expect(os.WriteFile(archive, nil, 0o644)).To(Succeed())
	_, rest, _ := strings.Cut(commandsOf(t, "ctr", importScript, archive), "--platform ")
	asked, _, _ := strings.Cut(rest, " ")
	g.Expect(platforms.Parse(asked)).To(And(HaveField("OS", "linux"), HaveField("Architecture", runtime.GOARCH)))
	g.Expect(archive).NotTo(BeAnExistingFile())
}

func TestOnlyARemovedServerIsKilled(t *testing.T) {
	g, tombstone := NewWithT(t), filepath.Join(t.TempDir(), "tombstone")
	for _, absent := range []string{"", tombstone} {
		g.Expect(commandsOf(t, "systemctl", stopScript, absent, "a.service")).To(Equal("cat a.service\nstop a.service\n"))
	}
	g.Expect(os.WriteFile(tombstone, nil, 0o644)).To(Succeed())
	g.Expect(commandsOf(t, "systemctl", stopScript, tombstone, "a.service")).To(
		HaveSuffix("stop --no-block a.service\nkill --kill-who=main --signal=KILL a.service\nstop a.service\n"))
}
