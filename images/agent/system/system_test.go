//go:build linux

package system

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
)

func TestMountPointsKeepTheirWhiteSpace(t *testing.T) {
	got := ParseMounts("7 1 8:1 /a\\134b /my\\040files/no\u00a0break rw shared:3 - ext4 /dev/sda1 rw\nshort line\n")
	want := []Mount{{Source: `/a\b`, Point: "/my files/no\u00a0break", FSType: "ext4"}}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAFailedCommandIsQuotedWithItsStandardError(t *testing.T) {
	_, err := RunWithInput("why\n", "sh", "-c", "cat >&2; exit 3")
	if want := "sh -c cat >&2; exit 3: exit status 3: why"; err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}

func TestAppendPrefixes(t *testing.T) {
	var got []netip.Prefix
	err := AppendPrefixes(&got)("10.1.2.3/16, fd00::/56")
	if err != nil || fmt.Sprint(got) != "[10.1.0.0/16 fd00::/56]" {
		t.Errorf("got %v, %v", got, err)
	}
	if AppendPrefixes(&got)("") == nil {
		t.Error("an empty list is accepted")
	}
}
