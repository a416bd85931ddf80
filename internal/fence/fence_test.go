//go:build unix

package fence

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

// fakeTables leaves only stand-ins on the PATH, and returns the file in which they log changes.
// They report that IPv4 lacks the rule, and that IPv6 has it.
func fakeTables(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	const tables = `[ "$4" != --check ] || { [ "${0##*/}" = ip6tables ]; exit; }; echo "${0##*/} $*" >>"$PATH/log"`
	for name, script := range map[string]string{"iptables": tables, "ip6tables": tables, "sudo": `exec "$@"`} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "log")
}

func TestOnlyRulesThatDifferAreChanged(t *testing.T) {
	log := fakeTables(t)
	err := errors.Join(Set("0123456789abcdef", true), SetBeforeFilter("podman1", false))
	const want = "iptables --wait --table filter --insert DOCKER-USER " +
		"-i br-0123456789ab ! -o br-0123456789ab -j REJECT\n" +
		"ip6tables --wait --table mangle --delete FORWARD -i podman1 ! -o podman1 -j DROP\n"
	if got, _ := os.ReadFile(log); string(got) != want || err != nil {
		t.Errorf("got %s%v", got, err)
	}
}
