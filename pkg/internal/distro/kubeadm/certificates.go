package kubeadm

import (
	"path"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/kubeadm/render"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
)

// renewScript takes the command that restarts the control plane. etcd reads its certificates for each connection.
// The kubelet restarts first, so that it has no back-off for the others.
const renewScript = `for config in /kind/kubeadm.conf /etc/kindlike/kubeadm.conf; do [ ! -e "$config" ] || break; done
kubeadm certs renew all --config "$config" >/dev/null
systemctl try-restart kubelet.service
exec "$@"`

// Certificates are those that "kubeadm certs renew" knows, and the components' self-signed ones.
func (d *Driver) Certificates(role config.Role) distro.Certificates {
	c := distro.Certificates{Rotated: []string{distro.KubeletClientCert}, KubeletIdentity: true}
	c.SelfSigned = []string{kubeletServing + ".crt"}
	c.Command = []string{"systemctl", "try-restart", "kubelet.service"}
	if role != config.ControlPlane {
		return c
	}
	c.CAs = d.CAFiles()
	c.Leaves = distro.CertFiles(d.Dir, "apiserver", "apiserver-kubelet-client", "apiserver-etcd-client",
		"front-proxy-client", "etcd/server", "etcd/peer", "etcd/healthcheck-client")
	for _, name := range []string{"admin", "super-admin", "controller-manager", "scheduler"} {
		c.Leaves = append(c.Leaves, "/etc/kubernetes/"+name+".conf")
	}
	for _, component := range kube.Elected {
		c.SelfSigned = append(c.SelfSigned, path.Join(render.ServingCertsDir, component, component+".crt"))
	}
	restart := cri.StopCommand(append([]string{string(distro.APIServer)}, kube.Elected...)...)
	c.Command = node.ShellScript{Name: "certs-renew", Source: renewScript}.Args(restart...)
	return c
}
