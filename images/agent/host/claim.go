//go:build linux

// Package host records how a host was before an install (claim-host), and puts it back (reset-host).
package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/sysctl"
	"github.com/kindlike/kindlike/images/agent/system"
)

const volumesDir = "/var/local-path-provisioner"

// InstallManifest lists what an install has added to the host.
type InstallManifest protocol.InstallManifest

// LoadInstallManifest returns an empty manifest where nothing is installed.
func LoadInstallManifest() (m InstallManifest, err error) {
	data, err := os.ReadFile(protocol.InstallManifestFile)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	if err == nil && m.FormatVersion > 1 {
		err = fmt.Errorf("%s was written by a newer kindlike; upgrade kindlike", protocol.InstallManifestFile)
	}
	return m, err
}

// Claim reads a claim from standard input, and records how the host is before any of it is carried out.
// Then it prepares the links for IPv6 forwarding.
func Claim([]string) error {
	var c protocol.HostClaim
	if err := json.NewDecoder(os.Stdin).Decode(&c); err != nil {
		return err
	}
	m, err := LoadInstallManifest()
	if err != nil {
		return err
	}
	m.recordClaim(c)
	m.Mounts = mountPoints()
	m.Sysctls = sysctl.Kernel.Snapshot(c)
	m.Nftables = listNftables()
	m.Chains, err = listChains()
	if err == nil && c.SharedRuntime {
		m.Images, err = listImages()
	}
	if err != nil {
		return err
	}
	if err := system.WriteJSON(protocol.InstallManifestFile, m); err != nil {
		return err
	}
	return sysctl.Kernel.KeepAcceptingRAs(m.Sysctls, protocol.AcceptRAFile)
}

// ClaimPaths records paths that a change to an installed host is about to make.
func ClaimPaths(paths []string) error { return ClaimMore(paths) }

// ClaimMore adds new paths and units to the install manifest. It does nothing in a container, which has none.
func ClaimMore(paths []string, units ...string) error {
	m, err := LoadInstallManifest()
	if err != nil || len(m.Units) == 0 {
		return err
	}
	m.RecordNewPaths(paths...)
	for _, unit := range units {
		if !slices.Contains(m.Units, unit) {
			m.Units = append(m.Units, unit)
		}
	}
	return system.WriteJSON(protocol.InstallManifestFile, m)
}

func (m *InstallManifest) recordClaim(c protocol.HostClaim) {
	m.FormatVersion = 1
	m.Units, m.SharedRuntime, m.Mounting, m.Links = c.Units, c.SharedRuntime, c.Mounting, c.Links
	m.Before = map[string][]string{}
	for _, path := range c.Contents {
		if !system.Missing(path) {
			m.Before[path] = system.Entries(path)
		}
	}
	m.RecordNewPaths(slices.Concat(c.Paths, c.Contents)...)
	if c.ForwardsIPv6 {
		m.RecordNewPaths(protocol.AcceptRAFile)
	}
}

// RecordNewPaths records those of the paths that do not exist yet, so that a reset removes them.
func (m *InstallManifest) RecordNewPaths(paths ...string) {
	for _, path := range paths {
		if !system.Missing(path) {
			continue
		}
		m.Made = append(m.Made, path)
		for parent := filepath.Dir(path); !system.Exists(parent); parent = filepath.Dir(parent) {
			m.Parents = append(m.Parents, parent)
		}
	}
	slices.Sort(m.Made)
	slices.Sort(m.Parents)
	m.Made, m.Parents = slices.Compact(m.Made), slices.Compact(m.Parents)
}

// installedPaths returns the paths that a reset removes.
func (m InstallManifest) installedPaths(mounts []string) []string {
	paths := slices.DeleteFunc(slices.Clone(m.Made), func(path string) bool {
		target, _ := os.Readlink(path) // What is no link has none.
		return m.Links[path] != "" && m.Links[path] != target
	})
	for dir, before := range m.Before {
		// What is in a mount that came later is not known. Volumes that are kept elsewhere may be other nodes' too.
		place, _ := filepath.EvalSymlinks(dir)
		mounted := slices.Contains(mounts, place)
		mountedLater := mounted && !slices.Contains(m.Mounts, place)
		volumesElsewhere := dir == volumesDir && (mounted || place != resolved(dir))
		if mountedLater || volumesElsewhere {
			fmt.Printf("%s is left, because it is a mount or a link\n", dir)
			continue
		}
		for _, name := range system.Entries(dir) {
			if !slices.Contains(before, name) {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	return paths
}

func listImages() ([]string, error) {
	output, err := system.Run("ctr", "--namespace=k8s.io", "images", "list", "--quiet")
	return strings.Fields(string(output)), err
}
