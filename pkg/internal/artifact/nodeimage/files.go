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

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/artifact/agent"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/artifact/imagearchive"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// agentImage runs the network pods. Its registry's name is one that can never resolve.
func agentImage() string { return protocol.AgentRepository + ":" + agent.Version() }

// AgentImage returns the image of the network pods, which holds only the agent.
func AgentImage(binary []byte, arch string) imagearchive.Image {
	file := tarstream.File{Path: "/kindlike-agent", Mode: 0o755, Data: binary}
	return imagearchive.Image{Name: agentImage(), Arch: arch, Files: []tarstream.File{file}}
}

// Manifests returns the manifests of the pod network and the storage, in dir/manifests.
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

// files lists what a node has on top of the base system. The paths under /kind are kind's image contract.
func (in nodeInputs) files() []tarstream.File {
	files := append(withImageNames(embedded.Tree("node"), in.bundle), Manifests(in.bundle, "/kind")...)
	for _, binary := range slices.Sorted(maps.Keys(bundle.Binaries)) {
		onNode := path.Join(bundle.Binaries[binary], path.Base(binary))
		files = append(files, tarstream.File{Path: onNode, Mode: 0o755, From: in.bundle.Path(binary)})
	}
	return append(files,
		tarstream.File{Path: node.AgentPath, Mode: 0o755, Data: in.agent},
		tarstream.File{Path: "/kind/version", Mode: 0o644, Data: []byte(in.bundle.KubernetesVersion)},
	)
}

// preloadArchives writes each image, flattened, into dir. The layers will be unpacked into
// a layer of the node image, where the whiteouts of one layer over another would not survive.
func (in nodeInputs) preloadArchives(ctx context.Context, dir string, meter *progress.Meter) ([]tarstream.File, error) {
	const agentRole bundle.Role = "agent"
	roles := append(slices.Clone(bundle.Roles), agentRole)
	local := func(role bundle.Role) string { return filepath.Join(dir, string(role)+".tar") }
	var archives []tarstream.File
	for _, role := range roles {
		onNode := "/kind/preload/" + string(role) + ".tar"
		archives = append(archives, tarstream.File{Path: onNode, Mode: 0o644, From: local(role)})
	}
	var done atomic.Int64
	return archives, parallel.Limited(ctx, runtime.NumCPU(), roles, func(ctx context.Context, role bundle.Role) error {
		var err error
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case role == agentRole:
			err = AgentImage(in.agent, in.bundle.Arch).Write(local(role))
		default:
			err = imagearchive.Flatten(in.bundle.Path(role.File()), local(role), in.bundle.Images[role], in.bundle.Arch)
		}
		if err != nil {
			return fmt.Errorf("preparing the %s image: %w", role, err)
		}
		meter.Count(int(done.Add(1)), len(roles), "images")
		return nil
	})
}
