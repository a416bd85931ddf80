//go:build linux

package boot

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// resources are a machine's, or a node's. A zero is no limit.
type resources struct{ milliCPU, memory int64 }

type kubeletDropIn struct {
	APIVersion     string            `json:"apiVersion"`
	Kind           string            `json:"kind"`
	SystemReserved map[string]string `json:"systemReserved"`
	EvictionHard   map[string]string `json:"evictionHard,omitempty"`
}

// reserveTheRest has the kubelet keep from pods all of the machine that is not this node's. It works that out at each
// boot, because an engine's virtual machine may be resized, and a kubelet that reserves too much does not start.
func reserveTheRest() error {
	var size resources
	// Unset is 0.
	size.milliCPU, _ = strconv.ParseInt(os.Getenv(protocol.MilliCPUVariable), 10, 64)
	size.memory, _ = strconv.ParseInt(os.Getenv(protocol.MemoryVariable), 10, 64)
	if size == (resources{}) {
		return nil
	}
	onlineCPUs := system.ReadOrEmpty("/sys/devices/system/cpu/online")
	machine, err := parseCapacity(onlineCPUs, system.ReadOrEmpty("/proc/meminfo"))
	if err != nil {
		return err
	}
	return system.WriteJSON(protocol.KubeletConfigDir+"/50-resources.conf", dropInFor(size, machine))
}

func dropInFor(size, machine resources) kubeletDropIn {
	d := kubeletDropIn{
		APIVersion: "kubelet.config.k8s.io/v1beta1", Kind: "KubeletConfiguration", SystemReserved: map[string]string{},
	}
	if size.milliCPU > 0 {
		d.SystemReserved["cpu"] = fmt.Sprint(max(0, machine.milliCPU-size.milliCPU), "m")
	}
	if size.memory > 0 {
		d.SystemReserved["memory"] = fmt.Sprint(max(0, machine.memory-size.memory-protocol.EvictionMargin))
		d.EvictionHard = map[string]string{"memory.available": fmt.Sprint(protocol.EvictionMargin)}
	}
	return d
}

// parseCapacity returns what a kubelet would offer to pods if it reserved nothing.
func parseCapacity(onlineCPUs, meminfo string) (machine resources, err error) {
	for span := range strings.SplitSeq(onlineCPUs, ",") {
		var first, last int64
		if read, _ := fmt.Sscanf(span, "%d-%d", &first, &last); read == 0 {
			return machine, fmt.Errorf("the kernel's list of processors is %q", onlineCPUs)
		}
		machine.milliCPU += 1000 * (max(first, last) - first + 1)
	}
	kibibytes := map[string]int64{}
	for line := range strings.Lines(meminfo) {
		var name string
		var value int64
		if _, err := fmt.Sscan(line, &name, &value); err == nil {
			kibibytes[name] = value
		}
	}
	if kibibytes["MemTotal:"] == 0 {
		return machine, errors.New("/proc/meminfo has no MemTotal")
	}
	// The kubelet counts huge pages as a resource of their own.
	machine.memory = 1024 * (kibibytes["MemTotal:"] - kibibytes["Hugetlb:"])
	return machine, nil
}
