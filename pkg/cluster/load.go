package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"

	cerrdefs "github.com/containerd/errdefs"

	"github.com/kindlike/kindlike/pkg/internal/artifact/agent"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/imageload"
	"github.com/kindlike/kindlike/pkg/internal/provider/container"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

const loadingImages = "Loading images"

// LoadOptions say where to load images.
type LoadOptions struct {
	// Nodes are the names of the nodes to load into. Empty means all.
	Nodes []string
}

// LoadedImage is an image that the nodes now have.
type LoadedImage struct {
	// Reference is the name by which pods can use it.
	Reference string
	// Untagged is set if the image came with no tag, so that Reference is a digest or was made up.
	Untagged bool
	// AlreadyThere is set if every node had it, and nothing was sent.
	AlreadyThere bool
}

// LoadImages copies images from the cluster's engine into its nodes. They are named by tag, ID or digest, and never pulled.
func (m *Manager) LoadImages(ctx context.Context, name string, images []string, options LoadOptions) ([]LoadedImage, error) {
	return m.load(ctx, name, options, func(j job) loading { return savedImages(j, images) })
}

// loading is what is done with the nodes once they are connected.
type loading func(context.Context, *imageload.Loader) ([]imageload.Loaded, error)

// imageSource returns the engine that a cluster's images come from. Hosts have none of their own.
func imageSource(ctx context.Context, j job) (source *engine.Engine, release func(), err error) {
	if j.hosts == nil {
		return j.containers.Provider.Engine, func() {}, nil
	}
	all, err := connect(ctx, "")
	if err != nil {
		return nil, nil, err
	}
	return all[0].Engine, all.close, nil
}

func savedImages(j job, images []string) loading {
	return func(ctx context.Context, loader *imageload.Loader) ([]imageload.Loaded, error) {
		source, release, err := imageSource(ctx, j)
		if err != nil {
			return nil, err
		}
		defer release()
		wanted, err := findImages(ctx, source, images)
		if err != nil {
			return nil, err
		}
		return loader.LoadSaved(ctx, wanted, func(ids []string) (io.ReadCloser, error) { return source.ImageSave(ctx, ids) })
	}
}

// findImages reports all the missing images at once.
func findImages(ctx context.Context, source *engine.Engine, images []string) (wanted []imageload.Wanted, missing error) {
	for _, image := range images {
		details, err := source.ImageInspect(ctx, image)
		if cerrdefs.IsNotFound(err) {
			err = fmt.Errorf("image: %q not present locally; build or pull it first", image)
		}
		wanted, missing = append(wanted, imageload.Wanted{Given: image, ID: details.ID, Size: details.Size}), errors.Join(missing, err)
	}
	return wanted, missing
}

// LoadArchive copies the images in a Docker or OCI archive, compressed or not, into a cluster's nodes. It reads the archive once.
func (m *Manager) LoadArchive(ctx context.Context, name string, archive io.Reader, options LoadOptions) ([]LoadedImage, error) {
	var size int64
	if file, ok := archive.(fs.File); ok {
		if info, err := file.Stat(); err == nil {
			size = info.Size()
		}
	}
	return m.load(ctx, name, options, func(job) loading {
		return func(ctx context.Context, loader *imageload.Loader) ([]imageload.Loaded, error) {
			return loader.LoadArchive(ctx, archive, size)
		}
	})
}

func (m *Manager) load(ctx context.Context, name string, options LoadOptions, choose func(job) loading) (images []LoadedImage, err error) {
	err = m.operate(ctx, "load", name, 0, func(j job) error {
		images, err = m.loadInto(ctx, j, options.Nodes, m.reporter(), choose(j))
		return err
	})
	return images, err
}

// loadInto shows itself as a step to report, which is nil within another step.
func (m *Manager) loadInto(ctx context.Context, j job, names []string, report progress.Reporter, do loading) (images []LoadedImage, err error) {
	targets := m.containersToLoad
	if j.hosts != nil {
		targets = hostsToLoad
	}
	nodes, arch, err := targets(ctx, j, names)
	if err != nil {
		return nil, err
	}
	var loaded []imageload.Loaded
	err = report.Measured(loadingImages, func(meter *progress.Meter) error {
		loader, err := imageload.Connect(ctx, nodes, arch, meter)
		if err != nil {
			return err
		}
		defer loader.Close()
		loaded, err = do(ctx, loader)
		return err
	})
	for _, image := range loaded {
		if image.ForeignArch != "" {
			m.reporter().Notef("Warning: %s is for %s, and the nodes are %s; it runs only under emulation", image.Reference, image.ForeignArch, arch)
		}
		images = append(images, LoadedImage{Reference: image.Reference, Untagged: image.Untagged, AlreadyThere: image.AlreadyThere})
	}
	return images, err
}

func (m *Manager) containersToLoad(ctx context.Context, j job, names []string) (nodes []node.Node, arch string, err error) {
	containers, err := open(ctx, j.containers.Provider, j.Cluster)
	if err != nil {
		return nil, "", err
	}
	if containers, err = chooseNodes(containers, names); err != nil {
		return nil, "", err
	}
	if arch, err = j.containers.Provider.Engine.Arch(ctx); err != nil {
		return nil, "", err
	}
	supplyAgent := sync.OnceValues(func() ([]byte, error) { return agent.Binary(ctx, arch, m.reporter()) })
	for _, c := range containers {
		if !c.Running() {
			return nil, "", fmt.Errorf("node %s is not running; start it with 'kindlike start node %[1]s', or leave it out with --nodes", c.Name())
		}
		if err := c.EnsureAgent(ctx, supplyAgent); err != nil {
			return nil, "", err
		}
		nodes = append(nodes, c)
	}
	return nodes, arch, nil
}

var _ imageload.Host = (*ssh.Host)(nil)

func hostsToLoad(ctx context.Context, j job, names []string) (nodes []node.Node, arch string, err error) {
	hosts, err := reachableHosts(ctx, j, names)
	if err != nil {
		return nil, "", err
	}
	if len(hosts) == 0 {
		return nil, "", fmt.Errorf("cluster %q has no nodes; delete it and create it again", j.Cluster)
	}
	for _, host := range hosts {
		own, err := host.Arch(ctx)
		if err != nil {
			return nil, "", err
		}
		if arch != "" && own != arch {
			return nil, "", fmt.Errorf("%s is %s, and %s is %s; load into one architecture at a time, with --nodes", hosts[0].Name(), arch, host.Name(), own)
		}
		nodes, arch = append(nodes, host), own
	}
	return nodes, arch, nil
}

func errNoSuchNode(name, cluster string) error {
	return fmt.Errorf("node %q %w in cluster %q; 'kindlike get nodes --name %[3]s' lists them", name, ErrNotFound, cluster)
}

// chooseNodes returns the named nodes of a cluster, or with no names, all of them.
func chooseNodes(containers []*container.Container, names []string) ([]*container.Container, error) {
	cluster := containers[0].Cluster
	nodes := slices.DeleteFunc(slices.Clone(containers), func(c *container.Container) bool {
		return c.Role == container.LoadBalancerRole || (len(names) > 0 && !slices.Contains(names, c.Name()))
	})
	for _, name := range names {
		if !slices.ContainsFunc(nodes, func(c *container.Container) bool { return c.Name() == name }) {
			return nil, errNoSuchNode(name, cluster)
		}
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("cluster %q has no nodes; delete it and create it again", cluster)
	}
	return nodes, nil
}
