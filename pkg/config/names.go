package config

import (
	"strconv"
	"strings"
)

// NodeNames returns the name of each of c.Nodes. It expects a config with its defaults set.
func (c *Cluster) NodeNames() []string {
	given := map[string]bool{}
	for _, node := range c.Nodes {
		given[node.Name] = true
	}
	names := make([]string, len(c.Nodes))
	numbers := map[Role]int{}
	for i, node := range c.Nodes {
		names[i] = node.Name
		for node.Name == "" && (names[i] == "" || given[names[i]]) {
			names[i] = c.Name + "-" + string(node.Role)
			numbers[node.Role]++
			if numbers[node.Role] > 1 {
				names[i] += strconv.Itoa(numbers[node.Role])
			}
		}
	}
	return names
}

// canonical returns the choice that value spells in any letter case, or else value itself.
func canonical[T ~string](value T, choices ...T) T {
	for _, choice := range choices {
		if strings.EqualFold(string(value), string(choice)) {
			return choice
		}
	}
	return value
}
