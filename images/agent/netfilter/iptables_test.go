//go:build linux

package netfilter

import (
	"strings"
	"testing"
)

func TestJumpsAreAddedOnce(t *testing.T) {
	ours := Chain{Table: "filter", Name: "OURS", Hooks: []string{"FORWARD", "OUTPUT"}}
	script := restoreScript("-A OUTPUT -j OURS\n-A FORWARD -j OURS-TOO\n", []Chain{ours})
	if !strings.Contains(script, "-A FORWARD -j OURS\n") || strings.Contains(script, "OUTPUT") {
		t.Errorf("got:\n%s", script)
	}
}
