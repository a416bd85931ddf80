//go:build linux

package boot

import (
	"fmt"
	"testing"
)

func TestAllOfTheMachineButTheNodesSizeIsReserved(t *testing.T) {
	const meminfo = "MemTotal:        8388608 kB\nMemFree:  1 kB\nHugePages_Total:       0\nHugetlb:  1048576 kB"
	machine, err := parseCapacity("0-2,5,8-9", meminfo)
	if err != nil {
		t.Fatal(err)
	}
	const margin = "map[memory.available:104857600]"
	for size, want := range map[resources]string{
		{milliCPU: 1500}:  "map[cpu:4500m] map[]",
		{memory: 2 << 30}: fmt.Sprintf("map[memory:%d] %s", 5<<30-100<<20, margin),
		// The machine has shrunk since the node was made.
		{8000, 16 << 30}: "map[cpu:0m memory:0] " + margin,
	} {
		d := dropInFor(size, machine)
		if got := fmt.Sprint(d.SystemReserved, d.EvictionHard); got != want {
			t.Errorf("%+v: got %s, want %s", size, got, want)
		}
	}
	for _, unreadable := range [][2]string{{"", meminfo}, {"0", ""}} {
		if _, err := parseCapacity(unreadable[0], unreadable[1]); err == nil {
			t.Errorf("%q gives a capacity", unreadable)
		}
	}
}
