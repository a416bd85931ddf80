// Package singlebinary makes and changes clusters of the distributions in which one binary, run as one
// service, supervises all of Kubernetes: k0s and k3s. What sets each apart is its [Flavor].
//
// They get the same pod network and storage as kubeadm, so that the config means the same.
package singlebinary

import (
	"context"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/diagnosis"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// Flavor is one distribution, with one cluster's settings.
type Flavor interface {
	GeneratePKI() (*distro.PKI, error)
	LoadPKI(ctx context.Context, controlPlane node.Node) (*distro.PKI, error)
	DeleteNode(ctx context.Context, api *kube.Client, name string) error
	// Versions are released ones, oldest first: that which each "1.x" means. The last is the default.
	Versions() []kubeversion.Version
	// CheckVersion says why a release cannot take what we would give it. A version with no patch stands for its last.
	CheckVersion(kubeversion.Version) error
	// Release says where upstream publishes the distribution.
	Release(distro.Platform) Release
	Certificates(config.Role) distro.Certificates
	UpgradePolicy() distro.UpgradePolicy

	// Render works out every member's config. It touches no machine.
	Render(distro.Cluster) (Configs, error)
}

// Layout is where a distribution has its things on a node.
type Layout struct {
	// HostRequirements needs only what is the distribution's own.
	node.HostRequirements
	Name string
	// VersionArgument makes the binary print its version.
	VersionArgument string
	// ImageDir is where the embedded containerd, at Socket, takes archives from.
	ImageDir, Socket string
	AdminKubeconfig  string
	// EnvOverrides, if set, is a file whose variables take the place of the service's others.
	EnvOverrides string
	// Tombstone, if set, is a file that a control plane writes when it is taken out of etcd.
	// It runs on without etcd, and would join again at its next start.
	Tombstone string
	// EtcdDir is etcd's data directory.
	EtcdDir string
	// ConfigPaths are the files that [Configs.Rewrite] may write.
	ConfigPaths []string
	// ReadFromAPI names the settings that a [distro.Rereader] is for.
	ReadFromAPI []string
	// WatchComponents, if set, follows the processes that the service starts again by itself.
	WatchComponents func(n node.Node, unit string) crashloop.Check
}

// Configs are a cluster's, rendered.
type Configs interface {
	Facts() Facts
	// Shown is a member's config, without secrets.
	Shown(distro.Member) string
	// Install adds what is the distribution's own to a node that has the binary, and whose containerd still runs.
	Install(context.Context, distro.Member) error
	// Start configures a member, and calls run. The member joins through via, or if that is nil, is the init node.
	Start(ctx context.Context, member distro.Member, via *distro.Member, run RunService) error

	// Settings are a member's. A worker's include those that it gets from the control planes.
	Settings(distro.Member) (distro.Settings, error)
	// Rewrite updates the config of a member that has been started, and keeps how it has joined.
	Rewrite(context.Context, distro.Member) error
	// ResetEtcd makes a stopped control plane etcd's only member. start runs the service until its API is ready.
	ResetEtcd(ctx context.Context, member distro.Member, start func(context.Context) error) error
}

// RunService starts the binary with arguments, and returns when the node is in the cluster.
type RunService func(ctx context.Context, args ...string) error

// Facts are what the configs say, with the user's own merged over them.
type Facts struct {
	podnetwork.Subnets
	DNSDomain string
	// OwnNetwork is set if the distribution installs a pod network.
	OwnNetwork, NoProxy, NoDNS bool
	// InitialisesNodes is set if its cloud controller must take a taint off each new Node.
	InitialisesNodes bool
	Warnings         []string
}

const (
	binaryDir  = "/opt/kindlike/bin"
	linkDir    = "/usr/local/bin"
	imagesPath = "/opt/kindlike/distro-images.tar"
)

// UnitDir is where nodes have the units.
const UnitDir = "/etc/systemd/system/"

// BinaryPath is where nodes have the binary.
func (l Layout) BinaryPath() string { return path.Join(binaryDir, l.Name) }

// Driver is a [distro.Driver] for any flavor.
type Driver struct {
	Flavor
	Layout Layout
	Report progress.Reporter
}

var _ distro.Driver = (*Driver)(nil)

// Requirements adds to the layout's what this package puts on nodes.
func (d *Driver) Requirements() node.HostRequirements {
	requirements := d.Layout.HostRequirements
	link, binary := path.Join(linkDir, d.Layout.Name), d.Layout.BinaryPath()
	requirements.Scripts = node.Scripts{KillAll: link + "-killall.sh", Uninstall: link + "-uninstall.sh"}
	requirements.Paths = append([]string{
		link, requirements.Scripts.KillAll, requirements.Scripts.Uninstall,
		binary, binary + node.PartSuffix, imagesPath, imagesPath + node.PartSuffix,
	}, requirements.Paths...)
	for _, unit := range d.units() {
		enabled := path.Join(UnitDir, "multi-user.target.wants", unit)
		requirements.Paths = append(requirements.Paths, path.Join(UnitDir, unit), enabled)
	}
	if requirements.OwnContainerd {
		requirements.Mounts = append([]string{"/run/netns/cni-"}, requirements.Mounts...)
	}
	return requirements
}

func (d *Driver) units() []string {
	return []string{d.Layout.Services[config.ControlPlane], d.Layout.Services[config.Worker]}
}

// stopScript takes the tombstone and the units. A server without its etcd has nothing to finish, and is slow to end.
const stopScript = `tombstone=$1; shift
for unit; do
  systemctl cat "$unit" >/dev/null 2>&1 || continue
  if [ -e "$tombstone" ]; then
    systemctl stop --no-block "$unit"
    systemctl kill --kill-who=main --signal=KILL "$unit" 2>/dev/null || true
  fi
  systemctl stop "$unit"
done`

// StopServices stops the service, and leaves the pods running.
func (d *Driver) StopServices(ctx context.Context, n node.Node) error {
	_, err := node.Script(ctx, n, stopScript, append([]string{d.Layout.Tombstone}, d.units()...)...)
	return err
}

// ServiceRunsEtcd is true: etcd is a part of the service.
func (*Driver) ServiceRunsEtcd() bool { return true }

// HoldsLease goes by when the service started, since its components run for as long as it does.
func (d *Driver) HoldsLease(ctx context.Context, n node.Node, leader kube.Leader) (bool, error) {
	const script = `export TZ=UTC; [ "$(systemctl show --value -p MainPID "$1")" = 0 ] ||
  date -d "$(systemctl show --value -p ExecMainStartTimestamp "$1")" +%s`
	output, err := node.Script(ctx, n, script, d.Layout.Services[config.ControlPlane])
	if err != nil {
		return false, fmt.Errorf("cannot tell whether %s runs on %s: %w", d.Layout.Name, n.Name(), node.WithoutCommand(err))
	}
	if output == "" {
		return false, nil
	}
	started, err := strconv.ParseInt(strings.TrimSpace(output), 10, 64)
	if err != nil {
		return false, fmt.Errorf("cannot tell when %s started on %s: %w", d.Layout.Name, n.Name(), err)
	}
	return time.Unix(started, 0).Before(leader.Renewed), nil
}

// Diagnose reads the service's journal, and containerd's.
func (d *Driver) Diagnose(ctx context.Context, n node.Node) string {
	return diagnosis.Of(ctx, n, append([]string{"containerd"}, d.units()...)...)
}
