package container

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// OpenDisk starts a container that has the node's volumes and bind mounts.
func (m *machine) OpenDisk(ctx context.Context, dirs []string) (node.Node, func(), error) {
	details, err := m.inspect(ctx)
	if err != nil {
		return nil, nil, err
	}
	if err := m.checkShared(details, dirs); err != nil {
		return nil, nil, err
	}
	oneOff, release, err := m.startOneOff(ctx, details.Image, container.HostConfig{VolumesFrom: []string{m.id}})
	if err != nil {
		return nil, nil, fmt.Errorf("opening the disk of %s: %w", m.name, err)
	}
	if len(dirs) == 0 {
		return oneOff, release, nil
	}
	// A link may lead off the volume.
	realpath := []string{"realpath", "--zero", "--canonicalize-missing", "--"}
	resolved, err := node.Output(ctx, oneOff, append(realpath, dirs...)...)
	if err == nil {
		err = m.checkShared(details, strings.Split(strings.TrimSuffix(resolved, "\x00"), "\x00"))
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return oneOff, release, nil
}

func (m *machine) checkShared(details inspection, dirs []string) error {
	for _, dir := range dirs {
		if !isShared(details, path.Clean(dir)) {
			return fmt.Errorf("%s is not on a volume of %s, and cannot be read while that is stopped; "+
				"start it first with 'kindlike start node %[2]s'", dir, m.name)
		}
	}
	return nil
}

// isShared reports whether the mount nearest above dir is one that another container can have too.
func isShared(details inspection, dir string) bool {
	for ; dir != path.Dir(dir); dir = path.Dir(dir) {
		if _, inMemory := details.HostConfig.Tmpfs[dir]; inMemory {
			return false
		}
		for _, point := range details.Mounts {
			if path.Clean(point.Destination) == dir {
				return point.Type == mount.TypeVolume || point.Type == mount.TypeBind
			}
		}
	}
	return false
}
