//go:build linux

package main

import (
	"encoding/binary"
	"errors"
	"iter"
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

// forgetConnections deletes the tracked connections of addresses. Replies pass any policy, so the next pod
// at an address would inherit them. The conntrack program would read the whole table four times for each address.
func forgetConnections(addresses []netip.Addr) error {
	if len(addresses) == 0 {
		return nil
	}
	socket, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_RAW|syscall.SOCK_CLOEXEC, syscall.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer syscall.Close(socket)
	var doomed [][]byte
	err = askNetlink(socket, conntrackGet, syscall.NLM_F_DUMP, make([]byte, netfilterHeaderSize), func(connection []byte) {
		if involves(connection, addresses) {
			doomed = append(doomed, slices.Clone(connection))
		}
	})
	for _, connection := range doomed {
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

// attributes yields the values of the netlink attributes that are of the kinds.
func attributes(data []byte, kinds ...uint16) iter.Seq[[]byte] {
	const headerSize, kindBits = syscall.SizeofNlAttr, 0x3fff
	return func(yield func([]byte) bool) {
		for len(data) >= headerSize {
			size, kind := int(binary.NativeEndian.Uint16(data)), binary.NativeEndian.Uint16(data[2:])&kindBits
			if size < headerSize || size > len(data) {
				return
			}
			if slices.Contains(kinds, kind) && !yield(data[headerSize:size]) {
				return
			}
			padded := (size + 3) &^ 3
			data = data[min(padded, len(data)):]
		}
	}
}

// askNetlink sends a request, and passes on each answer until the last.
func askNetlink(socket int, kind, flags uint16, body []byte, each func([]byte)) error {
	header := syscall.NlMsghdr{Len: uint32(syscall.SizeofNlMsghdr + len(body)), Type: kind, Flags: syscall.NLM_F_REQUEST | flags}
	request, err := binary.Append(nil, binary.NativeEndian, header)
	if err != nil {
		return err
	}
	if _, err := syscall.Write(socket, append(request, body...)); err != nil {
		return err
	}
	buffer := make([]byte, 32<<10)
	for {
		n, err := syscall.Read(socket, buffer)
		if err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return err
		}
		for _, message := range messages {
			if message.Header.Type != syscall.NLMSG_DONE && message.Header.Type != syscall.NLMSG_ERROR {
				each(message.Data)
			} else if code := int32(binary.NativeEndian.Uint32(message.Data)); code < 0 {
				return syscall.Errno(-code)
			} else {
				return nil
			}
		}
	}
}
