//go:build linux

package host

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
)

// iptables leaves the tables and built-in chains that it has made in nftables. A host need not have the nft command.

func tableKey(t *nftables.Table) string { return fmt.Sprint(t.Family, " ", t.Name) }

func chainKey(c *nftables.Chain) string { return tableKey(c.Table) + " " + c.Name }

// readNftables reports false if the kernel has no nftables.
func readNftables(kernel *nftables.Conn) ([]*nftables.Table, []*nftables.Chain, bool) {
	tables, tablesErr := kernel.ListTables()
	chains, chainsErr := kernel.ListChains()
	return tables, chains, tablesErr == nil && chainsErr == nil
}

// listNftables names all tables and chains. It is nil if the kernel has no nftables.
func listNftables() []string {
	var kernel nftables.Conn
	tables, chains, supported := readNftables(&kernel)
	if !supported {
		return nil
	}
	names := []string{}
	for _, table := range tables {
		names = append(names, tableKey(table))
	}
	for _, chain := range chains {
		names = append(names, chainKey(chain))
	}
	return names
}

// removeNftables deletes kube-proxy's tables, and those of iptables' own tables and chains that are new and do nothing.
// Without a list of what there was before, nothing counts as new.
func removeNftables(before []string) error {
	var kernel nftables.Conn
	tables, chains, supported := readNftables(&kernel)
	if !supported {
		return nil
	}
	isNew := func(table *nftables.Table, key string) bool {
		ofIptables := slices.Contains([]string{"filter", "mangle", "nat", "raw"}, table.Name) &&
			(table.Family == nftables.TableFamilyIPv4 || table.Family == nftables.TableFamilyIPv6)
		return ofIptables && before != nil && !slices.Contains(before, key)
	}
	inUse := map[string]bool{}
	for _, chain := range chains {
		if isNew(chain.Table, chainKey(chain)) && isIdle(&kernel, chain) {
			kernel.DelChain(chain)
		} else {
			inUse[tableKey(chain.Table)] = true
		}
	}
	for _, table := range tables {
		if table.Name == "kube-proxy" || (isNew(table, tableKey(table)) && !inUse[tableKey(table)]) {
			kernel.DelTable(table)
		}
	}
	if err := kernel.Flush(); err != nil {
		return fmt.Errorf("removing empty nftables tables: %w", err)
	}
	return nil
}

func isIdle(kernel *nftables.Conn, chain *nftables.Chain) bool {
	if chain.Policy == nil || *chain.Policy != nftables.ChainPolicyAccept {
		return false
	}
	rules, err := kernel.GetRules(chain.Table, chain)
	return err == nil && len(rules) == 0
}
