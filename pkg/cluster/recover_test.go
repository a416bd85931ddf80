package cluster

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
)

func TestTheSnapshotOfARecoveryCanBeNamedFromAnotherDirectory(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	t.Chdir(dir)
	g.Expect(os.WriteFile("exported.tar", nil, 0o600)).To(Succeed())
	g.Expect(os.Mkdir("nightly", 0o700)).To(Succeed())
	g.Expect(fromAnywhere("exported.tar")).To(Equal(filepath.Join(dir, "exported.tar")))
	for _, name := range []string{"nightly", "weekly"} {
		g.Expect(fromAnywhere(name)).To(Equal(name))
	}
}
