package cmd

import (
	"fmt"
	"strings"
	"testing"
)

func TestAllNodesAfterFromAreOnTheOtherSide(t *testing.T) {
	for args, want := range map[string]string{
		"a b":                          "[a b] []",
		"a b --from c d":               "[a b] [c d]",
		"a --for 1m b --from=c,d e":    "[a b] [c d e]",
		"a --from b --from c -n dev d": "[a] [b c d]",
	} {
		c := (&app{}).faultPartition()
		if err := c.ParseFlags(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(c.Flag("from").Value.(*otherSideFlag).split(c.Flags().Args())); got != want {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
}

func TestFaultsAreCheckedBeforeAnEngineIsAsked(t *testing.T) {
	inEmptyHome(t)
	const accepted = "no Docker engine answers"
	for args, want := range map[string]string{
		"pause":                             "name at least one node",
		"pause a --for 0s":                  "give a positive time",
		"partition --from a b":              "all nodes come after --from",
		"loss a":                            "--percent is missing",
		"loss a --percent 0":                "from 0.001 to 100",
		"loss a --percent 101":              "from 0.001 to 100",
		"loss a --percent NaN":              "from 0.001 to 100",
		"loss a --percent 0.5%":             accepted,
		"delay a --latency 2h":              "from 1µs to 1m0s",
		"delay a --latency 1s --jitter 2s":  "from 0 to the latency",
		"delay a --latency 1s --jitter 1ms": accepted,
		"rate a --bandwidth 10mbps":         "such as 10mbit",
		"rate a --bandwidth 7.9kbit":        "is 7900 bits a second; give one from 8kbit",
		"rate a --bandwidth 10Gbit":         accepted,
	} {
		status, _, stderr := runCommand(t, "", strings.Fields("fault "+args)...)
		if status != 1 || !strings.Contains(stderr, want) {
			t.Errorf("fault %s: status %d, %q", args, status, stderr)
		}
	}
}
