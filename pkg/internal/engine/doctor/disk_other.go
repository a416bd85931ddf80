//go:build !linux

package doctor

// freeDisk is not known here, where no engine shares the kernel.
func freeDisk(string) int64 { return 0 }
