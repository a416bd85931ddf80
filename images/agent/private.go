//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
)

// privateDir has the node's own copies of files that the user has mounted. It is no tmpfs,
// because systemd would write a machine ID from there through to the file below.
const privateDir = "/kind/private"

// mountEntry is a line of /proc/self/mountinfo.
type mountEntry struct {
	// source is the path that is mounted, within its own file system.
	source, point string
	fsType        string
}

type mountTable []mountEntry

func readMountTable() mountTable { return parseMountTable(readOrEmpty("/proc/self/mountinfo")) }

func parseMountTable(mountinfo string) (table mountTable) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(mountinfo) {
		if fields := strings.Fields(line); len(fields) > 4 {
			entry := mountEntry{source: unescape.Replace(fields[3]), point: unescape.Replace(fields[4])}
			_, described, _ := strings.Cut(line, " - ")
			entry.fsType, _, _ = strings.Cut(described, " ")
			table = append(table, entry)
		}
	}
	return table
}

// holding returns the mount that a path is on.
func (t mountTable) holding(path string) (holder mountEntry) {
	for _, entry := range t {
		above := entry.point == "/" || strings.HasPrefix(path+"/", entry.point+"/")
		if above && len(entry.point) >= len(holder.point) {
			holder = entry
		}
	}
	return holder
}

var containerID = regexp.MustCompile(`[0-9a-f]{64}`)

// isUsers reports whether a file comes from a mount of the user's. An engine mounts resolv.conf
// itself, from the directory that it keeps for the container, where the host name is too.
func (t mountTable) isUsers(path string) bool {
	holder := t.holding(path)
	if holder.point == "/" || strings.Contains(holder.source, privateDir+"/") {
		return false
	}
	dir := filepath.Dir(holder.source)
	return !containerID.MatchString(dir) || dir != filepath.Dir(t.holding("/etc/hostname").source)
}

// changeFile changes a file for the node alone. One that the user has mounted is covered with a copy.
func changeFile(path string, data []byte, mode os.FileMode) error {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	table := readMountTable()
	if !table.isUsers(path) {
		// In place, because it may be a mount all the same.
		return os.WriteFile(path, data, mode)
	}
	private := filepath.Join(privateDir, filepath.Base(path))
	if err := os.MkdirAll(privateDir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(private, data, mode); err != nil {
		return err
	}
	// Below a bidirectional mount, the cover would appear on the host too.
	if err := syscall.Mount("", table.holding(path).point, "", syscall.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detaching %s from the host: %w", path, err)
	}
	if err := syscall.Mount(private, path, "", syscall.MS_BIND, ""); err != nil {
		return fmt.Errorf("covering %s: %w", path, err)
	}
	return nil
}
