package container

import (
	"context"
	"fmt"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// With cgroup v1, a frozen process outlives even SIGKILL, and keeps its whole container from exiting.
// runc leaves one behind if it is ended while it starts a pod.

// stuckAfter is when a node that has not exited is first thawed. The pauses double from there.
var stuckAfter = 2 * time.Second

const freezerDir = "/sys/fs/cgroup/freezer"

// thawScript takes the freezer's hierarchy and a container's ID, which every engine puts in its cgroup's name.
const thawScript = `find "$1" -path "*$2*" -name freezer.state 2>/dev/null | while read -r state; do
  echo THAWED >"$state" || [ ! -e "$state" ]
done`

// notExitedWords are how Docker and Podman give up on a container.
var notExitedWords = []string{
	"did not receive an exit event", "did not die within timeout", "timed out waiting for file", "from runtime",
}

// thawingIfStuck calls end, which returns when the container has exited, and thaws a node for which that takes long.
func (m *machine) thawingIfStuck(ctx context.Context, end func() error) error {
	if !m.isNode() {
		return end()
	}
	watching, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for pause := stuckAfter; ; pause *= 2 {
			select {
			case <-watching.Done():
				return
			case <-time.After(pause):
				_ = m.thawIfUp(watching) // If that was needed, it is tried again below.
			}
		}
	}()
	err := end()
	stop()
	<-stopped
	if !engine.Says(err, notExitedWords...) {
		return err
	}
	if thawErr := m.thaw(ctx); thawErr != nil {
		return fmt.Errorf("%s does not exit, and its cgroups could not be thawed; on the engine's host, "+
			"write THAWED to each freezer.state of the container below %s, and try again\n  | %w",
			m.name, freezerDir, thawErr)
	}
	err = end()
	if engine.Says(err, notExitedWords...) {
		return fmt.Errorf("%s does not exit, because one of its processes is stuck in the kernel, perhaps on a network "+
			"file system; bring that back, or reboot the engine's host, and try again\n  | %w", m.name, err)
	}
	return err
}

func (m *machine) thawIfUp(ctx context.Context) error {
	details, err := m.inspect(ctx)
	if err != nil || !isUp(details) {
		return err
	}
	return m.thaw(ctx)
}

// thaw works from another container, because the engine may be remote and the node runs no command any more.
// Podman counts a container as stopped once it has given up on it, so the state says nothing here.
func (m *machine) thaw(ctx context.Context) error {
	info, err := m.engine.Info(ctx)
	if err != nil || info.CgroupVersion == "2" {
		return err
	}
	// Podman may have forgotten the container, and left its processes.
	image := m.image
	if details, err := m.inspect(ctx); err == nil {
		image = details.Image
	}
	freezer := mount.Mount{Type: mount.TypeBind, Source: freezerDir, Target: "/freezer"}
	oneOff, release, err := m.startOneOff(ctx, image, container.HostConfig{Mounts: []mount.Mount{freezer}})
	if err != nil {
		return err
	}
	defer release()
	_, err = node.Script(ctx, oneOff, thawScript, freezer.Target, m.id)
	return err
}
