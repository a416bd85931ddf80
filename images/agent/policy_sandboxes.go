//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// cniResultsDir is where the runtime notes each pod's network, before it starts the pod's first container.
// The kubelet reports the address about a second later.
const cniResultsDir = "/var/lib/cni/results"

// sandbox is a pod's network on this node.
type sandbox struct {
	podUID, namespace string
	// link is the node's end of it.
	link      string
	addresses []netip.Addr
}

// cniResult is a part of the CNI library's cniCacheV1.
type cniResult struct {
	Args   [][2]string `json:"cniArgs"`
	Result struct {
		Interfaces []struct {
			Name string `json:"name"`
		} `json:"interfaces"`
		IPs []struct {
			Address netip.Prefix `json:"address"`
		} `json:"ips"`
	} `json:"result"`
}

// readSandboxes returns those that have one of the links. The files of others stay after a node has lost power.
func readSandboxes(dir string, links []string, subnets []netip.Prefix) (sandboxes []sandbox) {
	for _, name := range entriesOf(dir) {
		var result cniResult
		// A file that is being written or deleted brings another event.
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil || json.Unmarshal(data, &result) != nil {
			continue
		}
		if s := result.sandbox(links, subnets); s.link != "" && len(s.addresses) > 0 {
			sandboxes = append(sandboxes, s)
		}
	}
	return sandboxes
}

func (r cniResult) sandbox(links []string, subnets []netip.Prefix) (s sandbox) {
	for _, arg := range r.Args {
		switch arg[0] {
		case "K8S_POD_UID":
			s.podUID = arg[1]
		case "K8S_POD_NAMESPACE":
			s.namespace = arg[1]
		}
	}
	for _, device := range r.Result.Interfaces {
		if slices.Contains(links, device.Name) {
			s.link = device.Name
		}
	}
	for _, ip := range r.Result.IPs {
		address := ip.Address.Addr()
		if slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool { return subnet.Contains(address) }) {
			s.addresses = append(s.addresses, address)
		}
	}
	return s
}

// watchDir calls changed after files in dir have been written or deleted.
func watchDir(dir string, changed func()) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	fd, err := syscall.InotifyInit1(syscall.IN_CLOEXEC | syscall.IN_NONBLOCK)
	if err != nil {
		return fmt.Errorf("watching %s: %w", dir, err)
	}
	events := os.NewFile(uintptr(fd), "inotify")
	if _, err := syscall.InotifyAddWatch(fd, dir, syscall.IN_CLOSE_WRITE|syscall.IN_MOVED_TO|syscall.IN_DELETE); err != nil {
		events.Close()
		return fmt.Errorf("watching %s: %w", dir, err)
	}
	go func() {
		buffer := make([]byte, 4096)
		for {
			if _, err := events.Read(buffer); err != nil {
				log.Fatalf("watching %s: %v", dir, err)
			}
			changed()
		}
	}()
	return nil
}
