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
func (c *Container) OpenDisk(ctx context.Context, dirs []string) (node.Node, func(), error) {
	details, err := c.engine.ContainerInspect(ctx, c.id)
	if err != nil {
		return nil, nil, err
	}
	if err := c.checkShared(details, dirs); err != nil {
		return nil, nil, err
	}
	tool, release, err := c.startTool(ctx, details.Image, container.HostConfig{VolumesFrom: []string{c.id}})
	if err != nil {
		return nil, nil, fmt.Errorf("opening the disk of %s: %w", c.name, err)
	}
	if len(dirs) == 0 {
		return tool, release, nil
	}
	// A link may lead off the volume.
	resolved, err := node.Output(ctx, tool, append([]string{"realpath", "--zero", "--canonicalize-missing", "--"}, dirs...)...)
	if err == nil {
		err = c.checkShared(details, strings.Split(strings.TrimSuffix(resolved, "\x00"), "\x00"))
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return tool, release, nil
}

func (c *Container) checkShared(details container.InspectResponse, dirs []string) error {
	for _, dir := range dirs {
		if !isShared(details, path.Clean(dir)) {
			return fmt.Errorf("%s is not on a volume of %s, and cannot be read while that is stopped; "+
				"start it first with 'kindlike start node %[2]s'", dir, c.name)
		}
	}
	return nil
}

// isShared reports whether the mount nearest above dir is one that another container can have too.
func isShared(details container.InspectResponse, dir string) bool {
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
