package nodeimage

import (
	"context"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/kindlike/kindlike/pkg/internal/artifact/agent"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/artifact/imagearchive"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// agentImage runs the network pods. Its registry's name is one that can never resolve.
func agentImage() string { return "kindlike.invalid/agent:" + agent.Version() }

// AgentImage is that image.
func AgentImage(program []byte, arch string) imagearchive.Image {
	return imagearchive.Image{Name: agentImage(), Arch: arch, Files: []tarstream.File{{Path: "/kindlike-agent", Mode: 0o755, Data: program}}}
}

// Manifests returns those of the pod network and the storage, in dir/manifests.
func Manifests(contents *bundle.Bundle, dir string) []tarstream.File {
	files := withImageNames(embedded.Tree("manifests"), contents)
	for i := range files {
		files[i].Path = path.Join(dir, "manifests", files[i].Path)
	}
	return files
}

func withImageNames(files []tarstream.File, contents *bundle.Bundle) []tarstream.File {
	imageNames := strings.NewReplacer(
		"@AGENT_IMAGE@", agentImage(),
		"@PAUSE_IMAGE@", contents.Images[bundle.Pause],
		"@PROVISIONER_IMAGE@", contents.Images[bundle.Provisioner],
		"@BUSYBOX_IMAGE@", contents.Images[bundle.Busybox],
	)
	for i := range files {
		files[i].Data = []byte(imageNames.Replace(string(files[i].Data)))
	}
	return files
}

// nodeFiles lists what a node has on top of the base system. The paths under /kind are kind's image contract.
func nodeFiles(contents *bundle.Bundle, agentProgram []byte) []tarstream.File {
	files := append(withImageNames(embedded.Tree("node"), contents), Manifests(contents, "/kind")...)
	for _, program := range slices.Sorted(maps.Keys(bundle.Binaries)) {
		files = append(files, tarstream.File{Path: path.Join(bundle.Binaries[program], path.Base(program)), Mode: 0o755, From: contents.Path(program)})
	}
	return append(files,
		tarstream.File{Path: node.AgentPath, Mode: 0o755, Data: agentProgram},
		tarstream.File{Path: "/kind/version", Mode: 0o644, Data: []byte(contents.KubernetesVersion)},
	)
}

// preloadArchives writes each image, flattened, into dir. The layers will be unpacked into
// a layer of the node image, where the whiteouts of one layer over another would not survive.
func preloadArchives(ctx context.Context, contents *bundle.Bundle, agentProgram []byte, dir string, meter *progress.Meter) ([]tarstream.File, error) {
	var (
		archives []tarstream.File
		group    errgroup.Group
		done     atomic.Int64
	)
	group.SetLimit(runtime.NumCPU())
	add := func(name string, write func(path string) error) {
		archive := tarstream.File{Path: "/kind/preload/" + name + ".tar", Mode: 0o644, From: filepath.Join(dir, name+".tar")}
		archives = append(archives, archive)
		group.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := write(archive.From); err != nil {
				return fmt.Errorf("preparing the %s image: %w", name, err)
			}
			meter.Count(int(done.Add(1)), len(bundle.Roles)+1, "images")
			return nil
		})
	}
	for _, role := range bundle.Roles {
		add(string(role), func(path string) error {
			return imagearchive.Flatten(contents.Path(role.File()), path, contents.Images[role], contents.Arch)
		})
	}
	add("agent", AgentImage(agentProgram, contents.Arch).Write)
	return archives, group.Wait()
}
