//go:build linux

package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestUsersMountsAreToldFromTheEngines(t *testing.T) {
	own, outer := "/var/lib/docker/containers/"+strings.Repeat("a", 64), "/containers/"+strings.Repeat("b", 64)
	mount := func(source, point string) string {
		return fmt.Sprintf("7 1 8:1 %s %s rw - ext4 /dev/sda1 rw\n", source, point)
	}
	usual := mount("/", "/") + mount(own+"/hostname", "/etc/hostname") + mount(own+"/resolv.conf", "/etc/resolv.conf")
	for _, test := range []struct {
		name, more, path string
		want             bool
	}{
		{"the image's file", "", containerdConfig, false},
		{"the engine's file", "", resolvConfFile, false},
		{"a file", mount("/home/a/c.toml", containerdConfig), containerdConfig, true},
		{"a directory above", mount("/home/a", "/etc/containerd"), containerdConfig, true},
		{"a directory with a like name", mount("/home/a", "/etc/contain"), containerdConfig, false},
		{"over the engine's", mount("/etc/resolv.conf", resolvConfFile), resolvConfFile, true},
		{"from the container that the engine is in", mount(outer+"/resolv.conf", resolvConfFile), resolvConfFile, true},
		{"with the host's name", mount("/etc/hostname", "/etc/hostname") + mount("/etc/resolv.conf", resolvConfFile), resolvConfFile, true},
		{"covered already", mount("/r", resolvConfFile) + mount(privateDir+"/resolv.conf", resolvConfFile), resolvConfFile, false},
		{"a space", mount("/home/a", `/my\040files`), "/my files/f", true},
	} {
		if got := parseMountTable(usual + test.more).isUsers(test.path); got != test.want {
			t.Errorf("%s: got %v", test.name, got)
		}
	}
}

func TestASettingIsAddedToAConfigThatLacksIt(t *testing.T) {
	const v2, v3 = "version = 2\n", "version = 3\n"
	for before, want := range map[string]string{
		v2 + "key = false # why\n":                    v2 + "key = true # why\n",
		v2 + "t = { key = false, other_key = false }": v2 + "t = { key = true, other_key = false }",
		v2 + "# key = false\n":                        v2 + "# key = false\n\n[plugins.\"io.containerd.grpc.v1.cri\"]\nkey = true\n",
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
