package faults

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

// Effect says what a fault does to its nodes, as "10% of packets lost".
func Effect(f protocol.Fault) string {
	switch f.Kind {
	case protocol.Partition:
		return "cut off from " + cmp.Or(strings.Join(f.From, ", "), "the rest")
	case protocol.Loss:
		return fmt.Sprintf("%v%% of packets lost", f.Percent)
	case protocol.Delay:
		return strings.TrimSuffix(fmt.Sprintf("delayed by %v ± %v", f.Latency, f.Jitter), " ± 0s")
	case protocol.Rate:
		return "limited to " + formatRate(f.BitsPerSecond)
	}
	return "frozen"
}

func formatRate(bitsPerSecond int64) string {
	value, prefixes := float64(bitsPerSecond), []string{"", "k", "m", "g"}
	for ; value >= 1000 && len(prefixes) > 1; prefixes = prefixes[1:] {
		value /= 1000
	}
	return fmt.Sprintf("%.6g%sbit", value, prefixes[0])
}

// Describe names a fault, as "the partition fault on a, b (cut off from c)".
func Describe(f protocol.Fault) string {
	return fmt.Sprintf("the %s fault on %s (%s)", f.Kind, strings.Join(f.Nodes, ", "), Effect(f))
}
