package doctor

import "syscall"

func freeDisk(dir string) int64 {
	var stats syscall.Statfs_t
	if syscall.Statfs(dir, &stats) != nil {
		return 0
	}
	return int64(stats.Bavail * uint64(stats.Bsize))
}
