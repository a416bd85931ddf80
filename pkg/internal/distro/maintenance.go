package distro

import (
	"context"
	"path"
	"slices"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Maintainer changes one member of a cluster that exists, in place, to be as it was rendered.
// The lifecycle decides whose turn it is, and waits for the member to be healthy. Every method may be repeated.
type Maintainer interface {
	Upgrader
	Configurer
	Recoverer
}

// Upgrader takes a member to the Kubernetes version that it was rendered with.
type Upgrader interface {
	// Stage follows the provider's own staging, on every node before any is upgraded. It changes nothing that runs.
	Stage(context.Context) error
	// Upgrade calls install at the moment when the bundle's binaries are to be replaced.
	// first is set on the first control plane to get the version.
	Upgrade(ctx context.Context, first bool, install func(context.Context) error) error
	// FinishUpgrade is called on one control plane, once all of them are upgraded.
	FinishUpgrade(context.Context) error
}

// UpgradePolicy says which upgrades a distribution supports, beyond going one minor version at a time.
type UpgradePolicy struct {
	// MaxKubeletSkew is how many minor versions a worker may be behind the control planes.
	MaxKubeletSkew int
	// Check, if set, takes the version that a control plane's kubelet reports, and the one that it is to get.
	Check func(from string, to kubeversion.Version) error
}

// Configurer gives a member other settings.
type Configurer interface {
	// Settings are the member's, as they were rendered.
	Settings() (Settings, error)
	// Paths are the files and directories that Configure may write for these changes.
	Paths([]Change) []string
	// Configure writes the settings, and restarts the components that have changes.
	Configure(context.Context, []Change) error
	// Restart has components run with the files that the member has, as after those were put back.
	Restart(context.Context, []Component) error
	// Publish is called on one control plane after all members. It updates the settings that the API holds.
	Publish(context.Context, []Component) error
}

// Recoverer rebuilds etcd on a control plane.
type Recoverer interface {
	// EtcdDir is etcd's data directory.
	EtcdDir() string
	// StopEtcd stops the control plane, and what would start it again.
	StopEtcd(context.Context) error
	// StartAlone starts a stopped control plane as etcd's only member, with whatever data it has.
	StartAlone(context.Context) error
	// Rejoin adds the steps that take a stopped control plane with no data into the etcd of another.
	Rejoin(plan *steps.Plan, via Member)
}

// RejoiningEtcd is the title of those steps.
const RejoiningEtcd = "Adding to etcd"

// Certificates are those of a node with one role.
type Certificates struct {
	// Renewal lacks its format version and its minute.
	protocol.Renewal
	// Rotated are those that the kubelet renews by itself for as long as it runs. CAs cannot be renewed.
	Rotated, CAs []string
	// KubeletIdentity is set if a kubelet whose certificate has expired needs kindlike to issue another.
	KubeletIdentity bool
}

// KubeletClientCert is where a kubelet keeps the certificate that it renews.
const KubeletClientCert = "/var/lib/kubelet/pki/kubelet-client-current.pem"

// KubeletIdentity issues the client certificate of a Node's kubelet, as a file and the link to it.
func (p *PKI) KubeletIdentity(nodeName string) ([]tarstream.File, error) {
	const issued = "/var/lib/kubelet/pki/kubelet-client-first.pem"
	pair, err := p.ClientCA.IssueClient("system:node:"+nodeName, "system:nodes", pki.Year)
	return []tarstream.File{
		Private(issued, slices.Concat(pair.Public, pair.Private.RevealBytes())),
		{Path: KubeletClientCert, Link: path.Base(issued)},
	}, err
}

// CAFiles are the certificates of the CAs.
func (l PKILayout) CAFiles() []string { return CertFiles(l.Dir, l.caNames()...) }

// CertFiles returns the ".crt" files of some names in a directory.
func CertFiles(dir string, names ...string) (files []string) {
	for _, name := range names {
		files = append(files, path.Join(dir, name+".crt"))
	}
	return files
}

// Rereader is a [Configurer] whose members read some settings from the API when they start. The control plane that
// leads puts those there, so they are sure to be the new ones only once all control planes have restarted.
type Rereader interface {
	// Rereads reports whether any of the changes is to such a setting.
	Rereads([]Change) bool
}
