package doctor

import (
	"os"
	"strconv"
	"strings"
)

// Kernel has the limits and the free resources of the engine's machine. Zero means not known.
type Kernel struct {
	InotifyInstances, InotifyWatches int64
	// FilesOpen and FilesMax are the whole machine's. ContainerFiles is the most that a process in a container may open.
	FilesOpen, FilesMax, ContainerFiles int64
	FreeMemory, FreeDisk                int64
}

const (
	instancesFile = "/proc/sys/fs/inotify/max_user_instances"
	watchesFile   = "/proc/sys/fs/inotify/max_user_watches"
	filesFile     = "/proc/sys/fs/file-nr"
	memoryFile    = "/proc/meminfo"
)

// ProbeScript prints, in a container, what [ParseProbe] reads.
const ProbeScript = `for file in ` + instancesFile + ` ` + watchesFile + ` ` + filesFile + ` ` + memoryFile + `
do echo "== $file"; cat "$file"; done
echo "== files"; ulimit -Hn; echo "== disk"; stat --file-system --format '%a %S' /`

// ParseProbe reads the output of [ProbeScript].
func ParseProbe(output string) Kernel {
	sections := map[string]string{}
	for section := range strings.SplitSeq(output, "== ") {
		name, text, _ := strings.Cut(section, "\n")
		sections[name] = text
	}
	k := kernelFrom(func(path string) string { return sections[path] })
	k.ContainerFiles = number(sections["files"], 0)
	k.FreeDisk = number(sections["disk"], 0) * number(sections["disk"], 1)
	return k
}

// LocalKernel reads this machine's, for an engine that shares it and keeps its data in dataDir.
func LocalKernel(dataDir string) Kernel {
	k := kernelFrom(func(path string) string {
		text, _ := os.ReadFile(path) // It then counts as not known.
		return string(text)
	})
	k.FreeDisk = freeDisk(dataDir)
	return k
}

func kernelFrom(read func(path string) string) Kernel {
	_, available, _ := strings.Cut(read(memoryFile), "MemAvailable:")
	files := read(filesFile)
	return Kernel{
		InotifyInstances: number(read(instancesFile), 0), InotifyWatches: number(read(watchesFile), 0),
		FilesOpen: number(files, 0), FilesMax: number(files, 2), FreeMemory: number(available, 0) << 10,
	}
}

// number returns one word of a text as a number, or 0.
func number(text string, index int) (value int64) {
	if words := strings.Fields(text); index < len(words) {
		value, _ = strconv.ParseInt(words[index], 10, 64)
	}
	return value
}
