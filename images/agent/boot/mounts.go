//go:build linux

package boot

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/kindlike/kindlike/images/agent/system"
)

// privateDir has the node's own copies of files that the user has mounted. It is no tmpfs,
// because systemd would write a machine ID from there through to the file below.
const privateDir = "/kind/private"

type mountTable []system.Mount

func readMountTable() mountTable { return system.ReadMounts() }

// holding returns the mount that a path is on.
func (t mountTable) holding(path string) (holder system.Mount) {
	for _, entry := range t {
		above := entry.Point == "/" || strings.HasPrefix(path+"/", entry.Point+"/")
		if above && len(entry.Point) >= len(holder.Point) {
			holder = entry
		}
	}
	return holder
}

var containerID = regexp.MustCompile(`[0-9a-f]{64}`)

// isUserMounted reports whether a file comes from a mount of the user's. An engine mounts resolv.conf
// itself, from the directory that it keeps for the container, where the host name is too.
func (t mountTable) isUserMounted(path string) bool {
	holder := t.holding(path)
	if holder.Point == "/" || strings.Contains(holder.Source, privateDir+"/") {
		return false
	}
	dir := filepath.Dir(holder.Source)
	return !containerID.MatchString(dir) || dir != filepath.Dir(t.holding("/etc/hostname").Source)
}

// overrideFile changes a file for the node alone. One that the user has mounted is covered with a copy.
func overrideFile(path string, data []byte, mode os.FileMode) error {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	table := readMountTable()
	if !table.isUserMounted(path) {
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
	if err := syscall.Mount("", table.holding(path).Point, "", syscall.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detaching %s from the host: %w", path, err)
	}
	if err := syscall.Mount(private, path, "", syscall.MS_BIND, ""); err != nil {
		return fmt.Errorf("covering %s: %w", path, err)
	}
	return nil
}
