package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

var errPackagesAreForHosts = errors.New("--install-packages is only for hosts; leave it out")

// CreateOptions say how to create a cluster. Every field may be empty.
type CreateOptions struct {
	// KubernetesVersion and Source choose the node image, as in [BuildOptions]. It is built on first use.
	KubernetesVersion string
	Source            string
	// Image names a node image instead, for every node: one of kindlike's, or one of kind's.
	Image string

	// Kubeconfig is the file to add the cluster to. The default follows kubectl's rules.
	// With [os.DevNull], no file is changed.
	Kubeconfig string
	// Timeout bounds the whole call, but for getting the node image and other software. The default is [DefaultTimeout].
	Timeout time.Duration
	// NoWait returns once the nodes have joined, before the cluster is usable.
	NoWait bool
	// Retain keeps the nodes of a cluster that failed, to look into.
	Retain bool
	// Force wipes a k0s that kindlike did not install, and its data, off new hosts. It is only for k0s on hosts.
	Force bool
	// InstallPackages has new hosts install the programs that they lack, with apt-get or dnf. Those stay after a delete.
	InstallPackages bool
}

// Create creates a cluster, adds it to the kubeconfig, and makes it the current context.
// A nil config is a one-node cluster.
//
// Success means usable: every node is Ready, the default ServiceAccount is there, and cluster
// DNS answers. Of a cluster that cannot get so far by itself, such as one with no CNI plugin,
// Create waits for what it can. The config's images and manifests come after that.
// On failure, or when ctx ends, Create removes what it made before it returns.
func (m *Manager) Create(ctx context.Context, wanted *config.Cluster, options CreateOptions) error {
	_, err := m.apply(ctx, "create cluster", wanted, ApplyOptions{CreateOptions: options}, true)
	return err
}

// existsError begins with the words that scripts written for kind match.
func existsError(ctx context.Context, j job) error {
	infra, _ := j.Provider.Discover(ctx) // The rest of the advice holds without it.
	return adviseOnExisting(j.Cluster, infra)
}

func adviseOnExisting(name string, infra provider.Infrastructure) error {
	// One that has never run may be another command's, which is about to start it.
	stopped := func(m provider.Machine) bool { return !m.Running && m.Problem == nil && m.State != "created" }
	if slices.ContainsFunc(infra.Machines, stopped) {
		return fmt.Errorf("%w %q; to use its stopped nodes again, run 'kindlike start cluster --name %s', or choose another --name",
			ErrExists, name, name)
	}
	return fmt.Errorf("%w %q; choose another with --name, or run 'kindlike delete cluster --name %s'", ErrExists, name, name)
}

// accept finds every mistake in a config and its options that can be found with no engine.
// It returns the config as it is recorded, and a job for it.
func (m *Manager) accept(command string, given *config.Cluster, options CreateOptions) (*config.Cluster, job, error) {
	wanted := cmp.Or(given, &config.Cluster{}).WithDefaults()
	if err := wanted.Validate(); err != nil {
		return nil, job{}, err
	}
	wanted, err := wanted.WithAbsolutePaths()
	if err != nil {
		return nil, job{}, err
	}
	j, err := m.newJob(command, wanted.Name, wanted.Provider, options.Timeout)
	if err != nil {
		return nil, j, err
	}
	if options.Force && (j.hosts == nil || wanted.Distro != config.K0s) {
		return nil, j, errors.New("--force is only for k0s on hosts; leave it out")
	}
	j.NoWait, j.Retain = options.NoWait, options.Retain
	request := nodeimage.Request{KubernetesVersion: options.KubernetesVersion, Source: options.Source}
	if wanted.DistroBinary == "" {
		driver, _ := m.newDriver(wanted) // The rehearsal reports a mistake in its settings.
		request.Distro, _ = driver.(nodeimage.Distro)
	}
	if j.hosts != nil {
		if j.hosts.Request, j.hosts.Force = request, options.Force; options.Image != "" {
			err = errors.New("hosts get a bundle, and no node image; use --kubernetes-version or --source instead of --image")
		}
		j.hosts.InstallPackages = options.InstallPackages
		j.awaitHosts()
		return wanted, j, err
	}
	if options.InstallPackages {
		return nil, j, errPackagesAreForHosts
	}
	if given != nil && given.Provider != "" {
		j.engine = wanted.Provider
	}
	// The engine is where a cluster is, and no setting of it, so a later apply need not name it.
	wanted.Provider, j.containers.Request = config.DockerProvider, request
	for i := range wanted.Nodes {
		wanted.Nodes[i].Image = cmp.Or(options.Image, wanted.Nodes[i].Image)
	}
	if request.Chooses() && !slices.ContainsFunc(wanted.Nodes, func(n config.Node) bool { return n.Image == "" }) {
		return nil, j, errors.New("an image has its Kubernetes in it already; give either the image, or a version and source")
	}
	j.containers.ImageFromFlag = options.Image != ""
	return wanted, j, nil
}

// checkPatches rehearses a create, silently. A named image may turn out to be other
// than foreseen, so with one, the patches are judged once it is here.
func checkPatches(j job, wanted *config.Cluster) error {
	named, everyNode := planner.WithNames(wanted), make([]int, len(wanted.Nodes))
	for i := range everyNode {
		everyNode[i] = i
	}
	resolved, err := j.Provider.Preview(provider.Request{Config: named, New: everyNode})
	for _, software := range resolved.Nodes {
		if software.Uninspected {
			return err
		}
	}
	if err != nil {
		return err
	}
	rehearsal := lifecycle.Operation{
		Cluster: j.Cluster, Provider: j.Provider, NewDriver: j.NewDriver, Log: slog.New(slog.DiscardHandler), Timeout: j.Timeout, DryRun: &lifecycle.Rehearsal{},
	}
	return rehearsal.Rehearse(wanted, nil)
}
