//go:build linux

package boot

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/images/agent/system"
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
		{"with the host's name", mount("/etc/hostname", "/etc/hostname") + mount("/etc/resolv.conf", resolvConfFile),
			resolvConfFile, true},
		{"covered already", mount("/r", resolvConfFile) + mount(privateDir+"/resolv.conf", resolvConfFile),
			resolvConfFile, false},
		{"a space", mount("/home/a", `/my\040files`), "/my files/f", true},
	} {
		if got := mountTable(system.ParseMounts(usual + test.more)).isUserMounted(test.path); got != test.want {
			t.Errorf("%s: got %v", test.name, got)
		}
	}
}
