package k3s

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestOnlyContainerdGetsAProxysCredentials(t *testing.T) {
	tr := newTrial(t, `nodes:
- {name: s1, env: {HTTPS_PROXY: "http://me:pw@a:1", HTTP_PROXY: "http://open", B: "me:pw@b"}}`)
	tr.Expect(tr.converge(t.Context(), "")).To(Succeed())
	files := tr.named("s1").files
	tr.Expect(string(files[proxyPath])).To(
		Equal("CONTAINERD_HTTPS_PROXY=\"http://me:pw@a:1\"\nHTTPS_PROXY=\"http://a:1\"\n"))
	// The last file counts.
	tr.Expect(string(files["/etc/systemd/system/k3s.service"])).To(
		ContainSubstring("/etc/kindlike/env\nEnvironmentFile=-" + proxyPath + "\n"))
}
