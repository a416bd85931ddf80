//go:build unix

package kubeconfig

import (
	"io/fs"
	"os"
	"syscall"
)

// keepOwner stops a run under sudo from taking the user's file from them.
func keepOwner(next *os.File, old fs.FileInfo) {
	if stat, ok := old.Sys().(*syscall.Stat_t); ok {
		_ = next.Chown(int(stat.Uid), int(stat.Gid)) // Only root may, and only root needs to.
	}
}
