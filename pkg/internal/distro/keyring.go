package distro

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// SharedPKI is the keys that all control planes must share, and where a distribution keeps them.
type SharedPKI struct {
	Dir string
	// Server, Client and Etcd are the authorities for the API's certificate, for its clients, and for etcd.
	// Each is the name of a ".crt" and a ".key" file. More lists the further authorities.
	Server, Client, Etcd string
	More                 []string
	// AccountKey, if set, is the name of the ".pub" and ".key" files for service account tokens.
	AccountKey string
	// ServerName, if set, is the common name of a new Server authority.
	ServerName string
	// RSA gives new authorities that kind of key, and not ECDSA.
	RSA bool

	// Signer is the Client authority.
	Signer *pki.CA
	files  map[string]secret.Value
}

func (k *SharedPKI) authorities() []string {
	names := append([]string{k.Server, k.Etcd}, k.More...)
	if k.Client != k.Server {
		names = append(names, k.Client)
	}
	return names
}

// commonNames are kubeadm's. Other authorities are named after their files.
var commonNames = map[string]string{"ca": "kubernetes", "etcd/ca": "etcd-ca"}

// GeneratePKI makes the keys of a new cluster.
func (k *SharedPKI) GeneratePKI() (Credentials, error) {
	k.files = map[string]secret.Value{}
	for _, name := range k.authorities() {
		commonName := cmp.Or(commonNames[name], name)
		if name == k.Server {
			commonName = cmp.Or(k.ServerName, commonName)
		}
		authority, err := pki.NewCA(commonName, k.RSA)
		if err != nil {
			return nil, err
		}
		k.files[name+".crt"], k.files[name+".key"] = secret.New(authority.Public), authority.Private
	}
	if k.AccountKey != "" {
		pair, err := pki.NewServiceAccountKey()
		if err != nil {
			return nil, err
		}
		k.files[k.AccountKey+".pub"], k.files[k.AccountKey+".key"] = secret.New(pair.Public), pair.Private
	}
	return k.open()
}

func (k *SharedPKI) fileNames() (names []string) {
	for _, name := range k.authorities() {
		names = append(names, name+".crt", name+".key")
	}
	if k.AccountKey != "" {
		names = append(names, k.AccountKey+".pub", k.AccountKey+".key")
	}
	return names
}

// LoadPKI takes the keys from a control plane.
func (k *SharedPKI) LoadPKI(ctx context.Context, controlPlane node.Node) (access Credentials, err error) {
	files, err := node.ReadFiles(ctx, controlPlane, k.Dir, k.fileNames()...)
	if err != nil {
		return access, fmt.Errorf("reading the cluster's keys on %s: %w", controlPlane.Name(), err)
	}
	k.files = map[string]secret.Value{}
	for name, content := range files {
		k.files[name] = secret.New(content)
	}
	if access, err = k.open(); err != nil {
		return access, fmt.Errorf("the keys in %s on %s are damaged: %w", k.Dir, controlPlane.Name(), err)
	}
	return access, nil
}

func (k *SharedPKI) open() (_ Credentials, err error) {
	const lifetime = 7 * 24 * time.Hour
	load := func(name string) (*pki.CA, error) {
		return pki.LoadCA(pki.Pair{Public: k.files[name+".crt"].RevealBytes(), Private: k.files[name+".key"]})
	}
	etcd, etcdErr := load(k.Etcd)
	if k.Signer, err = load(k.Client); err != nil || etcdErr != nil {
		return nil, errors.Join(err, etcdErr)
	}
	admin := adminCredentials{apiCA: k.ServerCA(), etcdCA: etcd.Public}
	admin.api, err = k.Signer.IssueClient("kindlike", "system:masters", lifetime)
	admin.etcd, etcdErr = etcd.IssueClient("kindlike", "kindlike", lifetime)
	return admin, errors.Join(err, etcdErr)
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

// ServerCA is the certificate by which clients know the API.
func (k *SharedPKI) ServerCA() []byte { return k.files[k.Server+".crt"].RevealBytes() }

// KeyFiles returns the keys as a control plane keeps them.
func (k *SharedPKI) KeyFiles() (files []tarstream.File) {
	for _, name := range k.fileNames() {
		file := Private(path.Join(k.Dir, name), k.files[name].RevealBytes())
		if path.Ext(name) != ".key" {
			file.Mode = 0o644
		}
		files = append(files, file)
	}
	return files
}

// Private is a file that only root may read.
func Private(path string, data []byte) tarstream.File {
	return tarstream.File{Path: path, Mode: 0o600, Data: data}
}
