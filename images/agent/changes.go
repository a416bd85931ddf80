//go:build linux

package main

import (
	"encoding/binary"
	"errors"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// changeWatcher tells whether something may have taken a part of the network away. Asking runs no program.
type changeWatcher struct {
	events   int
	buffer   []byte
	firewall string
}

func newChangeWatcher() (*changeWatcher, error) {
	events, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV6_ROUTE
	err = unix.Bind(events, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups})
	return &changeWatcher{events: events, buffer: make([]byte, 64<<10)}, err
}

// linksLost reports whether a link, an address or a route has gone since the last call.
func (w *changeWatcher) linksLost() (lost bool) {
	for {
		n, err := unix.Read(w.events, w.buffer)
		if errors.Is(err, unix.ENOBUFS) {
			lost = true
			continue
		}
		if err != nil {
			return lost
		}
		messages, _ := syscall.ParseNetlinkMessage(w.buffer[:n]) // They are the kernel's.
		for _, message := range messages {
			lost = lost || isLoss(message)
		}
	}
}

func isLoss(message syscall.NetlinkMessage) bool {
	switch message.Header.Type {
	case unix.RTM_DELLINK, unix.RTM_DELADDR, unix.RTM_DELROUTE:
		return true
	case unix.RTM_NEWLINK:
		// A link that is set down loses its IPv4 routes with no further event.
		var link unix.IfInfomsg
		_, err := binary.Decode(message.Data, binary.NativeEndian, &link)
		return err == nil && link.Change == unix.IFF_UP && link.Flags&unix.IFF_UP == 0
	}
	return false
}

// firewallChanged reports whether anybody has changed any rule since the last call.
func (w *changeWatcher) firewallChanged() bool {
	last := w.firewall
	w.firewall = nftablesGeneration() + ipv4.legacyTableSizes() + ipv6.legacyTableSizes()
	return w.firewall != last
}

// nftablesGeneration is empty if the kernel has no nftables.
func nftablesGeneration() (generation string) {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err != nil {
		return ""
	}
	defer unix.Close(socket)
	const getGeneration = unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETGEN
	_ = askNetlink(socket, getGeneration, unix.NLM_F_ACK, make([]byte, netfilterHeaderSize), func(answer []byte) {
		for id := range attributes(answer[netfilterHeaderSize:], unix.NFTA_GEN_ID) {
			generation = string(id)
		}
	})
	return generation
}

// legacyTableSizes stands in for a generation, which iptables' older back end lacks.
func (f family) legacyTableSizes() (sizes string) {
	tables := strings.Fields(readOrEmpty("/proc/thread-self/net/" + f.legacyTables))
	if len(tables) == 0 {
		return ""
	}
	socket, err := unix.Socket(f.domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return ""
	}
	defer unix.Close(socket)
	for _, table := range tables {
		// These are IPT_SO_GET_INFO and struct ipt_getinfo, which IPv6 shares. The table's name goes in, so no wrapper fits.
		const getInfo = 64
		var info [84]byte
		copy(info[:], table)
		size := uint32(len(info))
		_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), uintptr(f.level), getInfo,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
		sizes += string(info[:])
	}
	return sizes
}
