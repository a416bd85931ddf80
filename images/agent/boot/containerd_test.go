//go:build linux

package boot

import (
	"testing"
)

func TestEnsureTOMLValueChangesOnlyItsKey(t *testing.T) {
	got := ensureTOMLValue("  snapshotter = \"overlayfs\"\n  other_snapshotter = 1\n", "t", "snapshotter", `"$1"`)
	if want := "  snapshotter = \"$1\"\n  other_snapshotter = 1\n"; got != want {
		t.Errorf("got %q", got)
	}
}

func TestASettingIsAddedToAConfigThatLacksIt(t *testing.T) {
	const v2, v3 = "version = 2\n", "version = 3\n"
	for before, want := range map[string]string{
		v2 + "key = false # why\n":                    v2 + "key = true # why\n",
		v2 + "t = { key = false, other_key = false }": v2 + "t = { key = true, other_key = false }",
		v2 + "# key = false\n": v2 +
			"# key = false\n\n[plugins.\"io.containerd.grpc.v1.cri\"]\nkey = true\n",
		v3 + " [plugins.'io.containerd.cri.v1.runtime'] # CRI\na = 1\n": v3 +
			" [plugins.'io.containerd.cri.v1.runtime'] # CRI\nkey = true\na = 1\n",
		"": "\n[plugins.cri]\nkey = true\n",
	} {
		table, _ := criTables(before)
		if got := ensureTOMLValue(before, table, "key", "true"); got != want {
			t.Errorf("%q became %q, want %q", before, got, want)
		}
	}
}
