//go:build linux

package system

import (
	"strings"
)

// Mount is a line of /proc/self/mountinfo.
type Mount struct {
	// Source is the path that is mounted, within its own file system.
	Source, Point string
	FSType        string
}

// ReadMounts returns the mounts in the order in which they were made.
func ReadMounts() []Mount { return ParseMounts(ReadOrEmpty("/proc/self/mountinfo")) }

// ParseMounts parses the text of a mountinfo file.
func ParseMounts(mountinfo string) (mounts []Mount) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(mountinfo) {
		// The kernel escapes only ASCII white space, so strings.Fields would split some paths.
		if fields := strings.Split(strings.TrimSuffix(line, "\n"), " "); len(fields) > 4 {
			mount := Mount{Source: unescape.Replace(fields[3]), Point: unescape.Replace(fields[4])}
			_, described, _ := strings.Cut(line, " - ")
			mount.FSType, _, _ = strings.Cut(described, " ")
			mounts = append(mounts, mount)
		}
	}
	return mounts
}
