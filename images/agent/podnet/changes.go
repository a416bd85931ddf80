//go:build linux

package podnet

import (
	"encoding/binary"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/kindlike/kindlike/images/agent/netfilter"
)

// changeWatcher tells whether something may have taken a part of the network away. Asking runs no command.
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
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_ROUTE |
		unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV6_ROUTE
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
	w.firewall = netfilter.Generation()
	return w.firewall != last
}
