//go:build linux

package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/kindlike/kindlike/images/agent/system"
)

// mountingDirs are where the kubelet and containerd mount things. Any other mount is somebody else's.
var mountingDirs = []string{"/var/lib/kubelet/pods", "/var/lib/kubelet/plugins", "/run/containerd"}

// mountPoints are in the order in which they were mounted.
func mountPoints() (points []string) {
	for _, mount := range system.ReadMounts() {
		points = append(points, mount.Point)
	}
	return points
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// resolved is a path as the kernel names it in its list of mounts. A link at its end is not followed.
func resolved(path string) string {
	if parent, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(parent, filepath.Base(path))
	}
	return path
}

func (m InstallManifest) unmount() (err error) {
	for _, point := range slices.Backward(mountPoints()) {
		ours := slices.ContainsFunc(mountingDirs, func(dir string) bool {
			return within(point, resolved(dir)) && (dir != "/run/containerd" || !m.SharedRuntime)
		})
		ours = ours || slices.ContainsFunc(m.Mounting, func(start string) bool { return strings.HasPrefix(point, start) })
		// The kubelet mounts its directory on itself where that is needed to share it.
		if (!ours && point != "/var/lib/kubelet") || slices.Contains(m.Mounts, point) {
			continue
		}
		// Detaching cannot hang on a dead file server.
		if failure := syscall.Unmount(point, syscall.MNT_DETACH); failure != nil && slices.Contains(mountPoints(), point) {
			err = errors.Join(err, fmt.Errorf("unmounting %s: %w", point, failure))
		} else if filepath.Dir(point) == "/run/netns" {
			err = errors.Join(err, os.Remove(point))
		}
	}
	return err
}

func (m InstallManifest) removeFiles(kept func(string) bool) (err error) {
	mounts := mountPoints()
	if len(mounts) == 0 {
		return errors.New("/proc/self/mountinfo cannot be read, so nothing is safe to delete")
	}
	for _, path := range slices.DeleteFunc(m.installedPaths(mounts), kept) {
		err = errors.Join(err, removeWithinMount(resolved(path), mounts))
	}
	for _, parent := range slices.Backward(m.Parents) {
		_ = os.Remove(parent) // One that is not empty stays.
	}
	return err
}

// removeWithinMount removes a tree, except for mounts and the directories that lead to them. It follows no link.
func removeWithinMount(path string, mounts []string) (err error) {
	if slices.Contains(mounts, path) {
		_, err := fmt.Printf("%s is left, because something is mounted there\n", path)
		return err
	}
	if !slices.ContainsFunc(mounts, func(point string) bool { return within(point, path) }) {
		if err := os.RemoveAll(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	for _, name := range system.Entries(path) {
		err = errors.Join(err, removeWithinMount(filepath.Join(path, name), mounts))
	}
	return err
}
