package distro

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// PKI is a cluster's keys. It leaves this process only for the cluster's nodes.
type PKI struct {
	// Credentials are kindlike's own, as an admin.
	Credentials
	// Files are the keys that all control planes must share, as they keep them.
	Files []tarstream.File
	// ServerCA is the certificate by which clients know the API.
	ServerCA []byte
	// ClientCA signs the certificates of the API's clients.
	ClientCA *pki.CA
	// ServerPassword and AgentPassword are for a distribution whose control planes and workers join by password.
	ServerPassword, AgentPassword secret.Value
}

// Kubeconfig returns one with a single context, for the API at a host and port.
func (p *PKI) Kubeconfig(address, name string, entry clientcmdapi.Context, auth clientcmdapi.AuthInfo) ([]byte, error) {
	cluster := clientcmdapi.Cluster{Server: "https://" + address, CertificateAuthorityData: p.ServerCA}
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{entry.Cluster: &cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{entry.AuthInfo: &auth},
		Contexts:       map[string]*clientcmdapi.Context{name: &entry},
		CurrentContext: name,
	})
}

// Credentials make clients that reach address from inside via. The clients connect on first use.
type Credentials interface {
	API(via node.Node, address string) (*kube.Client, error)
	Etcd(via node.Node, address string) (*etcd.Client, error)
}

// PKILayout is where a distribution keeps the keys that all control planes must share.
type PKILayout struct {
	Dir string
	// Server, Client and Etcd are the CAs for the API's certificate, for its clients, and for etcd.
	// Each is the name of a ".crt" and a ".key" file. More lists the further CAs.
	Server, Client, Etcd string
	More                 []string
	// AccountKey, if set, is the name of the ".pub" and ".key" files for ServiceAccount tokens.
	AccountKey string
	// ServerName, if set, is the common name of a new Server CA.
	ServerName string
	// RSA gives new CAs that kind of key, and not ECDSA.
	RSA bool
}

func (l PKILayout) caNames() []string {
	names := append([]string{l.Server, l.Etcd}, l.More...)
	if l.Client != l.Server {
		names = append(names, l.Client)
	}
	return names
}

func (l PKILayout) fileNames() (names []string) {
	for _, name := range l.caNames() {
		names = append(names, name+".crt", name+".key")
	}
	if l.AccountKey != "" {
		names = append(names, l.AccountKey+".pub", l.AccountKey+".key")
	}
	return names
}

// commonNames are kubeadm's. Other CAs are named after their files.
var commonNames = map[string]string{"ca": "kubernetes", "etcd/ca": "etcd-ca"}

// GeneratePKI makes the keys of a new cluster.
func (l PKILayout) GeneratePKI() (*PKI, error) {
	files := map[string][]byte{}
	for _, name := range l.caNames() {
		commonName := cmp.Or(commonNames[name], name)
		if name == l.Server {
			commonName = cmp.Or(l.ServerName, commonName)
		}
		ca, err := pki.NewCA(commonName, l.RSA)
		if err != nil {
			return nil, err
		}
		files[name+".crt"], files[name+".key"] = ca.Public, ca.Private.RevealBytes()
	}
	if l.AccountKey != "" {
		pair, err := pki.NewServiceAccountKey()
		if err != nil {
			return nil, err
		}
		files[l.AccountKey+".pub"], files[l.AccountKey+".key"] = pair.Public, pair.Private.RevealBytes()
	}
	return l.parse(files)
}

// LoadPKI reads the keys on a control plane.
func (l PKILayout) LoadPKI(ctx context.Context, controlPlane node.Node) (*PKI, error) {
	files, err := node.ReadFiles(ctx, controlPlane, l.Dir, l.fileNames()...)
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's keys on %s: %w", controlPlane.Name(), err)
	}
	keys, err := l.parse(files)
	if err != nil {
		return nil, fmt.Errorf("the keys in %s on %s are damaged: %w", l.Dir, controlPlane.Name(), err)
	}
	return keys, nil
}

func (l PKILayout) parse(files map[string][]byte) (*PKI, error) {
	const lifetime = 7 * 24 * time.Hour
	load := func(name string) (*pki.CA, error) {
		return pki.LoadCA(pki.Pair{Public: files[name+".crt"], Private: secret.New(files[name+".key"])})
	}
	clientCA, clientErr := load(l.Client)
	etcdCA, etcdErr := load(l.Etcd)
	if err := errors.Join(clientErr, etcdErr); err != nil {
		return nil, err
	}
	admin := adminCredentials{apiCA: files[l.Server+".crt"], etcdCA: etcdCA.Public}
	admin.api, clientErr = clientCA.IssueClient("kindlike", "system:masters", lifetime)
	admin.etcd, etcdErr = etcdCA.IssueClient("kindlike", "kindlike", lifetime)
	keys := &PKI{Credentials: admin, ServerCA: admin.apiCA, ClientCA: clientCA}
	for _, name := range l.fileNames() {
		file := Private(path.Join(l.Dir, name), files[name])
		if path.Ext(name) != ".key" {
			file.Mode = 0o644
		}
		keys.Files = append(keys.Files, file)
	}
	return keys, errors.Join(clientErr, etcdErr)
}

// adminCredentials are client certificates.
type adminCredentials struct {
	api, etcd     pki.Pair
	apiCA, etcdCA []byte
}

func (a adminCredentials) API(via node.Node, address string) (*kube.Client, error) {
	return kube.NewClient(via, address, a.api.Reveal(a.apiCA))
}

func (a adminCredentials) Etcd(via node.Node, address string) (*etcd.Client, error) {
	return etcd.NewClient(via, address, a.etcd.Reveal(a.etcdCA))
}

// Private is a file that only root may read.
func Private(path string, data []byte) tarstream.File {
	return tarstream.File{Path: path, Mode: 0o600, Data: data}
}
