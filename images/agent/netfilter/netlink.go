//go:build linux

package netfilter

import (
	"encoding/binary"
	"iter"
	"slices"
	"syscall"
)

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
	size := uint32(syscall.SizeofNlMsghdr + len(body))
	header := syscall.NlMsghdr{Len: size, Type: kind, Flags: syscall.NLM_F_REQUEST | flags}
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
