// Package inventory is all that the client keeps of a cluster on hosts: how to reach them.
package inventory

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
)

const (
	formatVersion = 1
	// dirVariable moves the inventories.
	dirVariable = "KINDLIKE_CONFIG_DIR"
)

// Inventory lists one cluster's hosts. It holds no secret.
type Inventory struct {
	FormatVersion int    `json:"formatVersion"`
	Cluster       string `json:"cluster"`
	// Defaults are for hosts that are added later.
	Defaults config.SSH `json:"defaults,omitzero"`
	Hosts    []Host     `json:"hosts"`
}

// Host says how to reach one node.
type Host struct {
	Node string      `json:"node"`
	Role config.Role `json:"role"`
	SSH  config.SSH  `json:"ssh"`
}

func directory() (string, error) {
	if dir := os.Getenv(dirVariable); dir != "" {
		return filepath.Join(dir, "clusters"), nil
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("there is no place to keep the list of hosts: %w; set %s", err, dirVariable)
	}
	return filepath.Join(dir, "kindlike", "clusters"), nil
}

// Load returns a cluster's inventory, or nil if it has none.
func Load(cluster string) (*Inventory, error) {
	dir, err := directory()
	if err != nil || cluster != filepath.Base(cluster) {
		return nil, nil
	}
	path := filepath.Join(dir, cluster+".json")
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	found, err := format.Decode[*Inventory](path, data, formatVersion)
	if err != nil && !format.IsTooNew(err) {
		return nil, fmt.Errorf("%w; delete it, and run 'kindlike apply' with the cluster's config", err)
	}
	return found, err
}

// All returns every inventory.
func All() (all []*Inventory, err error) {
	dir, err := directory()
	if err != nil {
		return nil, nil
	}
	entries, _ := os.ReadDir(dir) // Without the directory, there are none.
	for _, entry := range entries {
		if name, ours := strings.CutSuffix(entry.Name(), ".json"); ours {
			found, err := Load(name)
			if err != nil {
				return nil, err
			}
			if found != nil {
				all = append(all, found)
			}
		}
	}
	return all, nil
}

// Save stores an inventory, or with no hosts in it, removes it.
func (i Inventory) Save() error {
	dir, err := directory()
	if err != nil {
		return err
	}
	path := filepath.Join(dir, i.Cluster+".json")
	if len(i.Hosts) == 0 {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	i.FormatVersion = formatVersion
	data, err := json.MarshalIndent(i, "", "  ")
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err == nil {
		err = atomicwriter.WriteFile(path, append(data, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot keep the list of hosts: %w; fix that, or set %s", err, dirVariable)
	}
	return nil
}
