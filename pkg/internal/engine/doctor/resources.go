package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/docker/go-units"
)

// What an idle node takes, rounded up. site/troubleshooting.md has the method.
const (
	controlPlaneInstances, workerInstances = 30, 15
	nodeWatches, nodeFiles                 = 1000, 2000
	controlPlaneMemory, workerMemory       = 600 * units.MiB, 150 * units.MiB
	controlPlaneDisk, workerDisk           = 400 * units.MiB, 30 * units.MiB
)

// These leave room for the rest of the machine, and for the user's own pods.
const (
	spareInstances, spareWatches = 20, 8192
	spareDisk                    = 3 * units.GiB
	leastContainerFiles          = 65536
)

func (f Facts) cgroups() Finding {
	const check = "cgroups"
	version := cmp.Or(f.Engine.CgroupVersion, "1")
	e := f.Engine
	has := map[string]bool{"memory": e.MemoryLimit, "pids": e.PidsLimit, "cpu": e.CPUShares, "cpuset": e.CPUSet}
	missing := slices.DeleteFunc(slices.Sorted(maps.Keys(has)), func(name string) bool { return has[name] })
	// Podman looks for them where only cgroup v1 has them.
	if len(missing) > 0 && !f.Podman {
		const detail = "the engine cannot use the controllers %s, which the kubelet needs"
		return finding(check, Problem, detail, strings.Join(missing, ", ")).
			remedy("add 'cgroup_enable=%s' to the kernel's command line, and reboot; "+
				"in a container or LXC, have its host delegate them", strings.Join(missing, " cgroup_enable="))
	}
	return finding(check, OK, "v%s, with the %s driver", version, f.Engine.CgroupDriver)
}

func (f Facts) inotify() Finding {
	const check = "inotify"
	k := f.Kernel
	all := Size{f.Desired.ControlPlanes + f.Running.ControlPlanes, f.Desired.Workers + f.Running.Workers}
	if k.InotifyInstances == 0 {
		return notProbed(check)
	}
	// All nodes run as root, and so share one user's allowance.
	instances := all.needs(controlPlaneInstances, workerInstances) + spareInstances
	watches := all.needs(nodeWatches, nodeWatches) + spareWatches
	found := finding(check, OK, "%d instances and %d watches are allowed; all nodes together need about %d and %d",
		k.InotifyInstances, k.InotifyWatches, instances, watches)
	var settings []string
	if k.InotifyInstances < instances {
		settings = append(settings, fmt.Sprint("fs.inotify.max_user_instances=", max(1024, 2*instances)))
	}
	if k.InotifyWatches < watches {
		settings = append(settings, fmt.Sprint("fs.inotify.max_user_watches=", max(524288, 2*watches)))
	}
	return f.withSettings(found, settings...)
}

// withSettings makes a finding a problem if any kernel settings have to change.
func (f Facts) withSettings(found Finding, settings ...string) Finding {
	if len(settings) == 0 {
		return found
	}
	words := strings.Join(settings, " ")
	found.Verdict = Problem
	found.Remedy = f.onMachine("sysctl -w " + words)
	if !f.InVM {
		found.Remedy += "\nto keep it: printf '%s\\n' " + words + " | sudo tee -a /etc/sysctl.d/90-kindlike.conf"
	}
	return found
}

func (f Facts) openFiles() Finding {
	const check = "open files"
	k, needed := f.Kernel, f.Desired.needs(nodeFiles, nodeFiles)
	open := fmt.Sprintf("%d of the machine's %d are open", k.FilesOpen, k.FilesMax)
	switch {
	case k.FilesMax == 0:
		return notProbed(check)
	case k.FilesMax-k.FilesOpen < needed:
		found := finding(check, Problem, "%s, and the new nodes need about %d", open, needed)
		return f.withSettings(found, fmt.Sprint("fs.file-max=", max(2097152, 2*(k.FilesOpen+needed))))
	case k.ContainerFiles == 0:
		return finding(check, OK, "%s", open)
	case k.ContainerFiles >= leastContainerFiles:
		return finding(check, OK, "%s, and a process in a node may have %d", open, k.ContainerFiles)
	}
	const detail = "a process in a node may have only %d, which a busy cluster can pass"
	found := finding(check, Warning, detail, k.ContainerFiles)
	if f.Podman {
		return found.remedy(`set default_ulimits = ["nofile=1048576:1048576"] ` +
			`under [containers] in /etc/containers/containers.conf`)
	}
	return found.remedy(`put "default-ulimits": {"nofile": {"Name": "nofile", "Soft": 1048576, "Hard": 1048576}} ` +
		`in /etc/docker/daemon.json, and restart Docker`)
}

func (f Facts) disk() Finding {
	const check = "disk"
	free, needed := f.Kernel.FreeDisk, f.Desired.needs(controlPlaneDisk, workerDisk)
	if free == 0 {
		return notProbed(check)
	}
	found := finding(check, OK, "%s is free in %s; the new nodes need about %s, and a node image up to %s",
		bytes(free), f.Engine.DockerRootDir, bytes(needed), bytes(spareDisk))
	found.Verdict = grade(free, needed, needed+spareDisk)
	if found.Verdict == OK {
		return found
	}
	return found.remedy("run 'kindlike prune', and '%s system prune' for what others left", f.cli())
}

func (f Facts) memory() Finding {
	const check = "memory"
	free, needed := f.Kernel.FreeMemory, f.Desired.needs(controlPlaneMemory, workerMemory)
	if free == 0 {
		free = max(0, f.Engine.MemTotal-f.Running.needs(controlPlaneMemory, workerMemory))
	}
	verdict := grade(free, needed, needed*3/2)
	found := finding(check, verdict, "about %s of %s is available, and the new nodes need about %s",
		bytes(free), bytes(f.Engine.MemTotal), bytes(needed))
	enough := (f.Engine.MemTotal-free+needed*3/2)/units.GiB + 1
	switch {
	case found.Verdict == OK:
		return found
	case f.InVM && f.Podman:
		return found.remedy("podman machine stop; podman machine set --memory %d; podman machine start", enough<<10)
	case f.InVM:
		return found.remedy("give the engine's virtual machine %d GiB; in Docker Desktop, under Settings > Resources", enough)
	}
	return found.remedy("ask for fewer nodes, or free some with 'kindlike stop cluster --name NAME'")
}

func grade(free, least, comfortable int64) Verdict {
	switch {
	case free < least:
		return Problem
	case free < comfortable:
		return Warning
	}
	return OK
}

func bytes(size int64) string {
	return units.CustomSize("%.1f %s", float64(size), 1024, []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"})
}
