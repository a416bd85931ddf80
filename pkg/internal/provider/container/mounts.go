package container

import (
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/mount"

	"github.com/kindlike/kindlike/pkg/config"
)

var propagationModes = map[config.Propagation]mount.Propagation{
	config.HostToContainer: mount.PropagationRSlave,
	config.Bidirectional:   mount.PropagationRShared,
}

func (d *definition) mount(mounts []config.Mount) {
	for _, m := range mounts {
		source := m.HostPath
		// The user's mount takes the place of one of ours.
		target := path.Clean(m.ContainerPath)
		delete(d.host.Tmpfs, target)
		hasTarget := func(bind string) bool { return strings.Contains(bind+":", ":"+target+":") }
		d.host.Binds = slices.DeleteFunc(d.host.Binds, hasTarget)

		// Only the old syntax can relabel, and only the new one can hold a colon.
		if !m.SELinuxRelabel && strings.Contains(source+target, ":") {
			d.host.Mounts = append(d.host.Mounts, mount.Mount{
				Type: mount.TypeBind, Source: source, Target: target, ReadOnly: m.ReadOnly,
				BindOptions: &mount.BindOptions{Propagation: propagationModes[m.Propagation], CreateMountpoint: true},
			})
			continue
		}
		options := []string{"rw"}
		if m.ReadOnly {
			options[0] = "ro"
		}
		if m.SELinuxRelabel {
			options = append(options, "Z")
		}
		if mode, ok := propagationModes[m.Propagation]; ok {
			options = append(options, string(mode))
		}
		d.host.Binds = append(d.host.Binds, source+":"+target+":"+strings.Join(options, ","))
	}
}
