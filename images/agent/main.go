//go:build linux

// The agent is the part of kindlike that runs on nodes.
//
// It uses no libraries but those for WireGuard and nftables, and drives the node's own ip and iptables programs.
// That keeps it small and quick to start.
package main

import (
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
)

var commands = map[string]func(args []string) error{
	"boot":             boot,
	"before-boot":      beforeBoot,
	"kubelet-cgroups":  prepareKubeletCgroups,
	"setup-network":    setupNetwork,
	"follow-uplink":    followUplink,
	"follow-network":   followNetwork,
	"restore-firewall": restoreFirewall,
	"install-units":    installUnits,
	"public-key":       printPublicKey,
	"check-ports":      checkPorts,
	"balance":          balance,
	"claim-host":       claimHost,
	"reset-host":       resetHost,
	"serve-images":     serveImages,
	"relay":            relay,
	"load-balance":     loadBalance,
	"forward":          forwardPort,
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
