//go:build linux

package netfilter

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"
)

// These are from the kernel's nfnetlink_conntrack.h.
const (
	conntrackGet    = 1<<8 | 1
	conntrackDelete = 1<<8 | 2
	attrTupleOrig   = 1
	attrTupleReply  = 2
	attrTupleIP     = 1
	// netfilterHeaderSize is that of the family and version, which come before a message's attributes.
	netfilterHeaderSize = 4
)

// ForgetConnections deletes the tracked connections of addresses. Replies pass any policy, so the next pod
// at an address would inherit them. The conntrack command would read the whole table four times for each address.
func ForgetConnections(addresses []netip.Addr) error {
	if len(addresses) == 0 {
		return nil
	}
	socket, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_RAW|syscall.SOCK_CLOEXEC, syscall.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer syscall.Close(socket)
	var stale [][]byte
	err = askNetlink(socket, conntrackGet, syscall.NLM_F_DUMP, make([]byte, netfilterHeaderSize), func(connection []byte) {
		if involves(connection, addresses) {
			stale = append(stale, slices.Clone(connection))
		}
	})
	for _, connection := range stale {
		failure := askNetlink(socket, conntrackDelete, syscall.NLM_F_ACK, connection, func([]byte) {})
		if !errors.Is(failure, syscall.ENOENT) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func involves(connection []byte, addresses []netip.Addr) bool {
	for tuple := range attributes(connection[netfilterHeaderSize:], attrTupleOrig, attrTupleReply) {
		for ends := range attributes(tuple, attrTupleIP) {
			// The source and the destination, in IPv4 and then in IPv6.
			for end := range attributes(ends, 1, 2, 3, 4) {
				if address, _ := netip.AddrFromSlice(end); slices.Contains(addresses, address) {
					return true
				}
			}
		}
	}
	return false
}
