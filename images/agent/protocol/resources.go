package protocol

// A node container that has a size.
const (
	// MilliCPUVariable and MemoryVariable have the Node's allocatable, in thousandths of a core and in bytes.
	MilliCPUVariable = "KINDLIKE_ALLOCATABLE_MILLICPU"
	MemoryVariable   = "KINDLIKE_ALLOCATABLE_MEMORY"
	// KubeletConfigDir is the kubelet's --config-dir, which each boot fills.
	KubeletConfigDir = ConfigDir + "/kubelet.conf.d"
	// EvictionMargin is how far pods may pass their node's memory. The kubelet evicts within it, and the kernel
	// kills beyond it.
	EvictionMargin = 100 << 20
)
