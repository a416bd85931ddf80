//go:build linux

// The agent is the part of kindlike that runs on nodes. Each of its subcommands lives in a package below.
//
// It uses no libraries but those for WireGuard and nftables, and runs the node's own ip and iptables.
// That keeps it small and quick to start. It is also compiled as a module of its own (agent.mod), so it
// can import nothing else from this repository.
package main

import (
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/apilb"
	"github.com/kindlike/kindlike/images/agent/boot"
	"github.com/kindlike/kindlike/images/agent/certs"
	"github.com/kindlike/kindlike/images/agent/faults"
	"github.com/kindlike/kindlike/images/agent/host"
	"github.com/kindlike/kindlike/images/agent/imagecache"
	"github.com/kindlike/kindlike/images/agent/imageservice"
	"github.com/kindlike/kindlike/images/agent/podnet"
	"github.com/kindlike/kindlike/images/agent/portcheck"
	"github.com/kindlike/kindlike/images/agent/relay"
	"github.com/kindlike/kindlike/images/agent/servicelb"
)

// commands keep their names, because existing containers, units and DaemonSets call them.
var commands = map[string]func(args []string) error{
	"boot":             boot.Run,
	"before-boot":      boot.RunBeforeKindEntrypoint,
	"kubelet-cgroups":  boot.PrepareKubeletCgroups,
	"setup-network":    podnet.Setup,
	"follow-uplink":    podnet.FollowUplink,
	"follow-network":   podnet.Run,
	"restore-firewall": podnet.RestoreFirewall,
	"install-units":    podnet.InstallUnits,
	"public-key":       podnet.PrintPublicKey,
	"check-ports":      portcheck.Run,
	"balance":          apilb.Run,
	"claim-host":       host.Claim,
	"reset-host":       host.Reset,
	"claim-paths":      host.ClaimPaths,
	"install-renewal":  certs.InstallTimer,
	"renew-certs":      certs.Renew,
	"serve-images":     imageservice.Run,
	"cache-images":     imagecache.Run,
	"faults":           faults.Run,
	"relay":            relay.Run,
	"load-balance":     servicelb.Run,
	"forward":          servicelb.Forward,
	"forward-to-pods":  servicelb.ForwardToPods,
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		log.Fatalf("usage: kindlike-agent %s", strings.Join(slices.Sorted(maps.Keys(commands)), "|"))
	}
	log.SetPrefix(fmt.Sprintf("kindlike-agent %s: ", os.Args[1]))
	if err := commands[os.Args[1]](os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}
