//go:build linux

package netfilter

import (
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/kindlike/kindlike/images/agent/system"
)

// Generation changes whenever anybody changes a rule, in either back end of iptables. Asking runs no command.
func Generation() string {
	return nftablesGeneration() + IPv4.legacyTableSizes() + IPv6.legacyTableSizes()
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
func (f Family) legacyTableSizes() (sizes string) {
	tables := strings.Fields(system.ReadOrEmpty("/proc/thread-self/net/" + f.legacyTables))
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
