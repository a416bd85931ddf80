package k0s

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
)

// The names are those of isManagedByK0s, in k0s's pkg/certificate/manager.go (v1.34.3).
func TestK0sRenewsWhatOurCAsSign(t *testing.T) {
	g := NewWithT(t)
	driver, err := New((&config.Cluster{Distro: config.K0s}).WithDefaults(), nil)
	g.Expect(err).NotTo(HaveOccurred())
	keys, err := driver.GeneratePKI()
	g.Expect(err).NotTo(HaveOccurred())
	var names []string
	for _, file := range keys.Files {
		if block, _ := pem.Decode(file.Data); block.Type == "CERTIFICATE" {
			certificate, err := x509.ParseCertificate(block.Bytes)
			g.Expect(err).NotTo(HaveOccurred())
			names = append(names, certificate.Subject.CommonName)
		}
	}
	g.Expect(names).To(ConsistOf("kubernetes-ca", "etcd-ca"))
}

func TestAControllerWithAnOlderCAIsMadeToRenew(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the script is for nodes")
	}
	for name, lines := range map[string]int{"kubernetes": 1, "kubernetes-ca": 0} {
		g, dir := NewWithT(t), t.TempDir()
		ca, err := pki.NewCA(name, false)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(os.Mkdir(filepath.Join(dir, "pki"), 0o755)).To(Succeed())
		files := map[string]string{"pki/ca.crt": string(ca.Public), "unit": "[Install]\n", "systemctl": "#!/bin/sh\n"}
		for file, content := range files {
			g.Expect(os.WriteFile(filepath.Join(dir, file), []byte(content), 0o755)).To(Succeed())
		}
		t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
		command := renewalCommand(dir)
		command[slices.Index(command, "/etc/systemd/system/k0scontroller.service")] = filepath.Join(dir, "unit")
		for range 2 {
			g.Expect(exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()).To(BeEmpty())
		}
		unit, err := os.ReadFile(filepath.Join(dir, "unit"))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(strings.Count(string(unit), "[Service]\nExecStartPre=\"rm\"")).To(Equal(lines), name)
		g.Expect(strings.Count(string(unit), "/pki/server.crt")).To(Equal(lines), name)
		g.Expect(string(unit)).NotTo(ContainSubstring("/ca."))
	}
}
