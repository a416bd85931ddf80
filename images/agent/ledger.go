//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	ownDir     = "/etc/kindlike"
	ledgerFile = ownDir + "/ledger.json"
	volumesDir = "/var/local-path-provisioner"
)

// claim is what the client is about to put on a host.
type claim struct {
	// Paths are files and directories to be made. Those that exist are the host's, and stay.
	Paths []string `json:"paths"`
	// Contents are directories that may exist, such as a disk of its own for etcd. What is put in them is ours.
	Contents []string `json:"contents"`
	// Links has the target of each of the Paths that is to be a link.
	Links map[string]string `json:"links"`
	// Units are stopped on reset, in this order. The first is the kubelet's.
	Units []string `json:"units"`
	// SharedRuntime is set if containerd is the host's own.
	SharedRuntime bool `json:"sharedRuntime"`
	// Mounting has the beginnings of further paths at which things will be mounted.
	Mounting []string `json:"mounting"`
	// Distro and ForwardsIPv6 say which kernel settings will change.
	Distro       string `json:"distro"`
	ForwardsIPv6 bool   `json:"forwardsIPv6"`
}

// ledger is how a host was before kindlike, as far as it is needed to put it back.
type ledger struct {
	FormatVersion int `json:"formatVersion"`
	// Made did not exist. Neither did Parents, which go only if they are empty, since others may have come to use them.
	Made    []string `json:"made"`
	Parents []string `json:"parents"`
	// Links are ours only for as long as they lead there.
	Links map[string]string `json:"links"`
	// Before lists the entries that directories had.
	Before   map[string][]string `json:"before"`
	Units    []string            `json:"units"`
	Mounting []string            `json:"mounting"`

	Mounts  []string          `json:"mounts"`
	Sysctls map[string]string `json:"sysctls"`
	// Chains are like "iptables nat DOCKER".
	Chains        []string `json:"chains"`
	Nftables      []string `json:"nftables"`
	SharedRuntime bool     `json:"sharedRuntime"`
	Images        []string `json:"images"`
}

func loadLedger() (l ledger, err error) {
	data, err := os.ReadFile(ledgerFile)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &l)
	}
	if err == nil && l.FormatVersion > 1 {
		err = fmt.Errorf("%s was written by a newer kindlike; upgrade kindlike", ledgerFile)
	}
	return l, err
}

// claimHost reads a claim from standard input, and notes how the host is before any of it is carried out.
// Then it prepares the links for IPv6 forwarding.
func claimHost([]string) error {
	var c claim
	if err := json.NewDecoder(os.Stdin).Decode(&c); err != nil {
		return err
	}
	l, err := loadLedger()
	if err != nil {
		return err
	}
	l.FormatVersion, l.Units, l.SharedRuntime, l.Mounts = 1, c.Units, c.SharedRuntime, mountPoints()
	l.Mounting = c.Mounting
	l.note(c)
	l.Sysctls = procSys.snapshot(c)
	if c.ForwardsIPv6 {
		l.noteMade(acceptRAFile)
	}
	l.Nftables = listNftables()
	if l.Chains, err = listChains(); err != nil {
		return err
	}
	if c.SharedRuntime {
		if l.Images, err = listImages(); err != nil {
			return err
		}
	}
	if err := writeJSON(ledgerFile, l); err != nil {
		return err
	}
	return procSys.keepAcceptingRAs(l.Sysctls, acceptRAFile)
}

func (l *ledger) note(c claim) {
	l.Before, l.Links = map[string][]string{}, c.Links
	for _, path := range c.Contents {
		if !missing(path) {
			l.Before[path] = entriesOf(path)
		}
	}
	l.noteMade(slices.Concat(c.Paths, c.Contents)...)
}

// missing reports whether nothing is at a path. A link that leads nowhere is somebody's too.
func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// noteMade notes which of the paths are yet to be made.
func (l *ledger) noteMade(paths ...string) {
	for _, path := range paths {
		if !missing(path) {
			continue
		}
		l.Made = append(l.Made, path)
		for parent := filepath.Dir(path); !exists(parent); parent = filepath.Dir(parent) {
			l.Parents = append(l.Parents, parent)
		}
	}
	slices.Sort(l.Made)
	slices.Sort(l.Parents)
	l.Made, l.Parents = slices.Compact(l.Made), slices.Compact(l.Parents)
}

// ours returns the paths that are to go.
func (l ledger) ours(mounts []string) []string {
	paths := slices.DeleteFunc(slices.Clone(l.Made), func(path string) bool {
		target, _ := os.Readlink(path) // What is no link has none.
		return l.Links[path] != "" && l.Links[path] != target
	})
	for dir, before := range l.Before {
		// What is in a mount that came later is not known. Volumes that are kept elsewhere may be other nodes' too.
		place, _ := filepath.EvalSymlinks(dir)
		if mounted := slices.Contains(mounts, place); (mounted && !slices.Contains(l.Mounts, place)) || (dir == volumesDir && (mounted || place != resolved(dir))) {
			fmt.Printf("%s is left, because it is a mount or a link\n", dir)
			continue
		}
		for _, name := range entriesOf(dir) {
			if !slices.Contains(before, name) {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	return paths
}

func entriesOf(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // What is no directory has none.
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func listImages() ([]string, error) {
	output, err := run("", "ctr", "--namespace=k8s.io", "images", "list", "--quiet")
	return strings.Fields(string(output)), err
}
