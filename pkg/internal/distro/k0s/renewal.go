package k0s

import (
	"path"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/node"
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

// kubeletServingCert is asked for anew by a kubelet that lacks it, and k0s approves that.
const kubeletServingCert = "/var/lib/kubelet/pki/kubelet-server-current.pem"

// renewScript takes the unit, the kubelet's serving certificate, and a command to run first.
var renewScript = node.ShellScript{Name: "certs-renew", Source: `unit=$1; rm -f -- "$2"; shift 2
"$@"
systemctl try-restart "$unit"`}

// Certificates are renewed by a restart, since k0s issues them at every start.
func (f *flavor) Certificates(role config.Role) distro.Certificates {
	c := distro.Certificates{Rotated: []string{distro.KubeletClientCert, kubeletServingCert}, KubeletIdentity: true}
	c.Command = renewScript.Args(slices.Concat([]string{f.layout.Services[role], kubeletServingCert},
		f.layout.UpdateServices)...)
	if role == config.ControlPlane {
		c.CAs = append(f.CAFiles(), distro.CertFiles(f.Dir, "front-proxy-ca")...)
		others := []string{"apiserver-etcd-client", "front-proxy-client", "etcd/server", "etcd/peer"}
		c.Leaves = append(distro.CertFiles(f.Dir, slices.Concat(leaves, others)...), f.layout.AdminKubeconfig)
	}
	return c
}
