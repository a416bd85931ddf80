//go:build linux

package faults

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/system"
)

// ingressDevice has the queue for what arrives, since a link queues only what it sends.
const ingressDevice = "ifb-kindlike"

// Our qdiscs have the handles 6b01: and 6b02:, the second below the first.
var ownQdisc = regexp.MustCompile(`qdisc (\S+) 6b0\d:`)

// qdisc is a kind and its parameters, as tc takes them.
type qdisc []string

func tokenBucket(device string, bitsPerSecond int64) (qdisc, error) {
	link, err := net.InterfaceByName(device)
	if err != nil {
		return nil, err
	}
	// The bucket must hold a whole frame, and what may be sent between two ticks of the kernel.
	burst := max(2*int64(link.MTU), bitsPerSecond/8/100)
	return strings.Fields(fmt.Sprintf("tbf rate %dbit burst %d latency 200ms", bitsPerSecond, burst)), nil
}

func egressQdiscs(device string, e effects) (qdiscs []qdisc, err error) {
	if e.paused {
		// The kernel would go on answering for the stopped processes, which a frozen machine's does not.
		return []qdisc{{"blackhole"}}, nil
	}
	if e.latency > 0 {
		// netem's own limit of 1000 packets would turn a delay into loss.
		const format = "netem limit 100000 delay %dus %dus"
		qdiscs = append(qdiscs, strings.Fields(fmt.Sprintf(format, e.latency.Microseconds(), e.jitter.Microseconds())))
	}
	if e.bitsPerSecond == 0 {
		return qdiscs, nil
	}
	bucket, err := tokenBucket(device, e.bitsPerSecond)
	return append(qdiscs, bucket), err
}

// shapeEgress changes qdiscs in place where it can, which keeps their packets. Unasked, it leaves others' alone.
func shapeEgress(device string, e effects) error {
	desired, err := egressQdiscs(device, e)
	if err != nil {
		return err
	}
	shown, err := system.Run("tc", "qdisc", "show", "dev", device)
	if err != nil {
		return err
	}
	present := ownQdisc.FindAllStringSubmatch(string(shown), -1)
	sameKind := func(match []string, q qdisc) bool { return match[1] == q[0] }
	if len(present) > 0 && !slices.EqualFunc(present, desired, sameKind) {
		if _, err := system.Run("tc", "qdisc", "delete", "dev", device, "root"); err != nil {
			return err
		}
		present = nil
	}
	for i, q := range desired {
		// A black hole has no parameters, and refuses a change.
		if len(q) == 1 && len(present) > 0 {
			continue
		}
		place := [...]string{"root handle 6b01:", "parent 6b01:1 handle 6b02:"}[i]
		if err := replaceQdisc(device, place, q); err != nil {
			return err
		}
	}
	return nil
}

func replaceQdisc(device, place string, q qdisc) error {
	_, err := system.Run("tc", slices.Concat([]string{"qdisc", "replace", "dev", device}, strings.Fields(place), q)...)
	return explainMissing(err, "sch_"+q[0])
}

func shapeIngress(device string, bitsPerSecond int64) error {
	if bitsPerSecond == 0 {
		return unshapeIngress(device)
	}
	bucket, err := tokenBucket(device, bitsPerSecond)
	if err != nil {
		return err
	}
	if !system.HasLink(ingressDevice) {
		if _, err := system.Run("ip", "link", "add", "name", ingressDevice, "up", "type", "ifb"); err != nil {
			return explainMissing(err, "ifb")
		}
	}
	if err := replaceQdisc(ingressDevice, "root handle 6b01:", bucket); err != nil {
		return err
	}
	filters, err := system.Run("tc", "filter", "show", "dev", device, "ingress")
	if err != nil || strings.Contains(string(filters), ingressDevice) {
		return err
	}
	const redirect = "qdisc replace dev %[1]s ingress\n" +
		"filter add dev %[1]s ingress protocol all u32 match u32 0 0 action mirred egress redirect dev %s\n"
	_, err = system.RunWithInput(fmt.Sprintf(redirect, device, ingressDevice), "tc", "-batch", "-")
	return explainMissing(err, "sch_ingress", "cls_u32", "act_mirred")
}

func unshapeIngress(device string) error {
	if !system.HasLink(ingressDevice) {
		return nil
	}
	shown, err := system.Run("tc", "qdisc", "show", "dev", device)
	if err == nil && strings.Contains(string(shown), "qdisc ingress ") {
		_, err = system.Run("tc", "qdisc", "delete", "dev", device, "ingress")
	}
	if err == nil {
		_, err = system.Run("ip", "link", "delete", ingressDevice)
	}
	return err
}

// missingWords are how ip and tc say that the kernel lacks a kind of link, qdisc, filter or action.
var missingWords = regexp.MustCompile(
	`kind is unknown|Unknown device type|classifier not found|Failed to load TC action|No such file or directory`)

func explainMissing(err error, modules ...string) error {
	if err == nil || !missingWords.MatchString(err.Error()) {
		return err
	}
	return fmt.Errorf("the engine's kernel lacks %s; run 'sudo modprobe -a %s' on its machine, "+
		"or if that fails, install the kernel's extra modules or use another kernel",
		strings.Join(modules, " or "), strings.Join(modules, " "))
}
