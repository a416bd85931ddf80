package k0s

import (
	"path"

	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
)

// caName is k0s's own for its CA. Before 1.35, a start renews only the certificates whose issuer has that name.
const caName = "kubernetes-ca"

// leaves are the certificates that a controller signs with that CA.
var leaves = []string{"admin", "apiserver-kubelet-client", "ccm", "k0s-api", "konnectivity", "scheduler", "server"}

// renewalCommand has a controller whose CA has another name delete those before each start. k0s makes them again.
func renewalCommand(dataDir string) []string {
	dir := path.Join(dataDir, "pki")
	remove := []string{"rm", "-f", "--"}
	for _, leaf := range leaves {
		// k0s replaces a key that has no certificate, and fails at a certificate that has no key.
		remove = append(remove, path.Join(dir, leaf+".crt"), path.Join(dir, leaf+".key"))
	}
	return []string{
		"sh", "-c", string(embedded.Read("distro/k0s-renewal.sh")), "sh",
		singlebinary.UnitDir + controllerUnit, path.Join(dir, "ca.crt"), caName,
		"ExecStartPre=" + singlebinary.CommandLine(remove),
	}
}
