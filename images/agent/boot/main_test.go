//go:build linux

package boot

import (
	"testing"

	"github.com/kindlike/kindlike/images/agent/nettest"
)

func TestMain(m *testing.M) {
	nettest.Main(m, map[string]func() error{
		"entrypoint": func() error {
			return prepareAndExec([]string{"/bin/sh", "-c", "echo booted"}, []bootStep{{"waiting", waitAndLoseTheThread}})
		},
		"boot-network": bootNetwork,
		"spare-sysfs":  func() error { return mountSpareSysfs(spareSysfs) },
	})
}
