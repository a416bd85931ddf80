// Package load copies images into a cluster's nodes, from an engine or from an archive.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	cerrdefs "github.com/containerd/errdefs"

	"github.com/kindlike/kindlike/pkg/internal/artifact/agent"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/imageload"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// Title is what the user sees of a load.
const Title = "Loading images"

// Source is what is done with the nodes once they are connected.
type Source func(context.Context, *imageload.Loader) ([]imageload.Loaded, error)

// Load is one load into some of a cluster's nodes.
type Load struct {
	Cluster      string
	Capabilities node.Capabilities
	Machines     []provider.Machine
	// Nodes names those to load into. Empty means all.
	Nodes  []string
	Report progress.Reporter
}

// Run shows itself as a step to shown, which is nil within another step.
func (l Load) Run(ctx context.Context, source Source, shown progress.Reporter) (loaded []imageload.Loaded, err error) {
	err = shown.Measured(Title, func(meter *progress.Meter) error {
		loaded, err = l.run(ctx, source, meter)
		return err
	})
	return loaded, err
}

func (l Load) run(ctx context.Context, source Source, meter *progress.Meter) ([]imageload.Loaded, error) {
	nodes, err := l.targets()
	if err != nil {
		return nil, err
	}
	arch, err := prepare(ctx, nodes, func(arch string) ([]byte, error) { return agent.Binary(ctx, arch, l.Report) })
	if err != nil {
		return nil, err
	}
	loader, err := imageload.Connect(ctx, nodes, arch, meter)
	if err != nil {
		return nil, err
	}
	defer loader.Close()
	loaded, err := source(ctx, loader)
	for _, image := range loaded {
		if image.ForeignArch != "" {
			l.Report.Notef("Warning: %s is for %s, and the nodes are %s; it runs only under emulation",
				image.Reference, image.ForeignArch, arch)
		}
	}
	return loaded, err
}

func (l Load) targets() (nodes []node.Node, problems error) {
	var all []string
	for _, m := range l.Machines {
		all = append(all, m.Name())
		if len(l.Nodes) > 0 && !slices.Contains(l.Nodes, m.Name()) {
			continue
		}
		nodes = append(nodes, m.Node)
		problems = errors.Join(problems, m.Problem)
		// Where only Kubernetes stops, containerd goes on.
		if m.Problem == nil && !m.Running && l.Capabilities.PowersOff {
			problems = errors.Join(problems, fmt.Errorf("node %s is not running; "+
				"start it with 'kindlike start node %[1]s --name %s', or leave it out with --nodes", m.Name(), l.Cluster))
		}
	}
	for _, name := range l.Nodes {
		if !slices.Contains(all, name) {
			problems = errors.Join(problems, planner.NoSuchNode(l.Cluster, name, all))
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("cluster %q has no nodes; delete it and create it again", l.Cluster)
	}
	return nodes, problems
}

// probeScript prints the machine's architecture, and then a word if it has the agent.
const probeScript = `uname -m; if [ -x "$1" ]; then echo agent; fi`

var goArchitectures = map[string]string{"x86_64": "amd64", "aarch64": "arm64"}

// prepare returns the nodes' architecture. It gives those that kind made the agent, through which they are dialled.
func prepare(ctx context.Context, nodes []node.Node, agentFor func(arch string) ([]byte, error)) (string, error) {
	outputs := make([]string, len(nodes))
	err := parallel.UntilError(ctx, nodes, func(ctx context.Context, n node.Node) error {
		output, err := node.Script(ctx, n, probeScript, node.AgentPath)
		if err != nil {
			return fmt.Errorf("on %s: %w", n.Name(), node.WithoutCommand(err))
		}
		outputs[slices.IndexFunc(nodes, func(other node.Node) bool { return other.Name() == n.Name() })] = output
		return nil
	})
	if err != nil {
		return "", err
	}
	var arch string
	var lacking []node.Node
	for i, n := range nodes {
		machine, hasAgent, _ := strings.Cut(outputs[i], "\n")
		own := cmp.Or(goArchitectures[machine], machine)
		arch = cmp.Or(arch, own)
		if own != arch {
			return "", fmt.Errorf("%s is %s, and %s is %s; load into one architecture at a time, with --nodes",
				nodes[0].Name(), arch, n.Name(), own)
		}
		if hasAgent == "" {
			lacking = append(lacking, n)
		}
	}
	if len(lacking) == 0 {
		return arch, nil
	}
	binary, err := agentFor(arch)
	if err != nil {
		return "", err
	}
	return arch, parallel.UntilError(ctx, lacking, func(ctx context.Context, n node.Node) error {
		return node.ReplaceFile(ctx, n, tarstream.File{Path: node.AgentPath, Mode: 0o755, Data: binary})
	})
}

// Engine returns the engine that a cluster's images come from: its own, or else the user's.
func Engine(ctx context.Context, p provider.Provider) (_ *engine.Engine, release func(), err error) {
	if own, ok := p.(provider.EngineProvider); ok {
		return own.Engine(), func() {}, nil
	}
	engines, err := engine.Choose(ctx, "")
	if err != nil {
		return nil, nil, err
	}
	return engines.Engines[0], engines.Close, nil
}

// FromEngine is for images that are named by tag, ID or digest. It reports all the missing ones at once.
func FromEngine(p provider.Provider, images []string) Source {
	return func(ctx context.Context, loader *imageload.Loader) ([]imageload.Loaded, error) {
		source, release, err := Engine(ctx, p)
		if err != nil {
			return nil, err
		}
		defer release()
		var found []imageload.EngineImage
		var missing error
		for _, image := range images {
			details, err := source.ImageInspect(ctx, image)
			if cerrdefs.IsNotFound(err) {
				err = fmt.Errorf("image: %q not present locally; build or pull it first", image)
			}
			missing = errors.Join(missing, err)
			found = append(found, imageload.EngineImage{Given: image, ID: details.ID, Size: details.Size})
		}
		if missing != nil {
			return nil, missing
		}
		return loader.LoadSaved(ctx, found, func(ids []string) (io.ReadCloser, error) { return source.ImageSave(ctx, ids) })
	}
}

// FromArchive reads the archive once.
func FromArchive(archive io.Reader) Source {
	var size int64
	if file, ok := archive.(fs.File); ok {
		if info, err := file.Stat(); err == nil {
			size = info.Size()
		}
	}
	return func(ctx context.Context, loader *imageload.Loader) ([]imageload.Loaded, error) {
		return loader.LoadArchive(ctx, archive, size)
	}
}
