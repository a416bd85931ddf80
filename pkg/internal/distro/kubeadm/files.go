package kubeadm

import (
	"errors"
	"io/fs"
	"path"
	"slices"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/kubeadm/render"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

const etcdConfigPath = "/etc/kindlike/kubeadm-etcd.conf"

func (in *installer) configPath() string { return in.FilesDir() + "/kubeadm.conf" }

// configFiles are those of a member's files that follow from the config.
func (in *installer) configFiles(member distro.Member) []tarstream.File {
	rendered := in.of(member)
	files := []tarstream.File{
		distro.Private(in.configPath(), rendered.Config), {Path: render.PatchesDir, Mode: fs.ModeDir | 0o755},
	}
	return slices.Concat(files, rendered.PatchFiles, rendered.Files)
}

func (in *installer) filesOf(member distro.Member) ([]tarstream.File, error) {
	rendered, files := in.of(member), in.configFiles(member)
	if in.certifiesKubelets() {
		serving, err := kubeletServingFiles(member.Name(), member.Addresses, in.PKI)
		if err != nil {
			return nil, err
		}
		files = append(files, serving...)
	}
	if rendered.Joins {
		// Discovery by token would wait for the controller manager, in steps of five seconds.
		discovery, err := in.kubeconfig("bootstrap", clientcmdapi.AuthInfo{Token: in.token.Reveal()})
		return append(files, distro.Private(render.DiscoveryPath, discovery)), err
	}
	if in.holdsKubelet(member) {
		files = append(files, tarstream.File{Path: kubeletHold, Mode: 0o644})
	}
	identity, identityErr := in.kubeletIdentity(member)
	serving, servingErr := in.servingCerts(member)
	keys := []tarstream.File{{Path: render.CAPath, Mode: 0o644, Data: in.PKI.ServerCA}}
	if member.ControlPlane() {
		keys = append(slices.Clone(in.PKI.Files), distro.Private(etcdConfigPath, rendered.EtcdConfig))
	}
	return slices.Concat(files, identity, serving, keys), errors.Join(identityErr, servingErr)
}

// servingCerts are the self-signed certificates that components would make for themselves, with slow RSA keys.
func (in *installer) servingCerts(member distro.Member) (files []tarstream.File, err error) {
	if in.Config.NoTuning {
		return nil, nil
	}
	hosts := map[string]string{}
	if !in.certifiesKubelets() {
		hosts[kubeletServing] = in.of(member).Registration.Name
	}
	if member.ControlPlane() {
		for _, component := range kube.Elected {
			hosts[path.Join(render.ServingCertsDir, component, component)] = "localhost"
		}
	}
	for stem, host := range hosts {
		pair, err := pki.SelfSigned(host)
		if err != nil {
			return nil, err
		}
		files = append(files, tarstream.File{Path: stem + ".crt", Mode: 0o644, Data: pair.Public},
			distro.Private(stem+".key", pair.Private.RevealBytes()))
	}
	return files, nil
}

// kubeletIdentity puts a certificate where the kubelet keeps the ones that it renews. kubeadm
// would embed one in the kubeconfig, and restart the kubelet later to move it there.
func (in *installer) kubeletIdentity(member distro.Member) ([]tarstream.File, error) {
	const current = distro.KubeletClientCert
	name := in.of(member).Registration.Name
	files, err := in.PKI.KubeletIdentity(name)
	if err != nil {
		return nil, err
	}
	auth := clientcmdapi.AuthInfo{ClientCertificate: current, ClientKey: current}
	kubeconfig, err := in.kubeconfig("system:node:"+name, auth)
	return append(files, distro.Private("/etc/kubernetes/kubelet.conf", kubeconfig)), err
}

func (in *installer) kubeconfig(user string, auth clientcmdapi.AuthInfo) ([]byte, error) {
	entry := clientcmdapi.Context{Cluster: in.Config.Name, AuthInfo: user}
	return in.PKI.Kubeconfig(in.rendered.Network.API, user+"@"+in.Config.Name, entry, auth)
}
