//go:build linux

package faults

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/system"
)

// lossChain lacks the prefix of the pod network's chains, which that deletes where it does not know them.
const lossChain = "INJECTED-LOSS"

// setLoss drops packets as they arrive, since a sender on this node would be told of a drop on the way out.
// It uses the match that kube-proxy needs too, so it works on kernels without netem.
func setLoss(device string, percent float64) error {
	link, err := net.InterfaceByName(device)
	if err != nil {
		return err
	}
	for _, f := range []netfilter.Family{netfilter.IPv4, netfilter.IPv6} {
		inUse := func(address netip.Addr) bool { return f.Has(address) && address.IsGlobalUnicast() }
		if slices.ContainsFunc(system.LinkAddresses(*link), inUse) {
			err = errors.Join(err, setLossIn(f, device, percent))
		}
	}
	return err
}

func setLossIn(f netfilter.Family, device string, percent float64) error {
	if percent > 0 {
		chain := netfilter.Chain{Table: "mangle", Name: lossChain, Hooks: []string{"PREROUTING"}, First: true}
		chain.Add("-i %s -m statistic --mode random --probability %f -j DROP", device, percent/100)
		return f.InstallChains(chain)
	}
	saved, err := f.Save()
	if err != nil || !strings.Contains(saved, "-A PREROUTING -j "+lossChain+"\n") {
		return err
	}
	return f.Restore(fmt.Sprintf("*mangle\n-D PREROUTING -j %[1]s\n-F %[1]s\n-X %[1]s\nCOMMIT\n", lossChain))
}
