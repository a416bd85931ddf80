//go:build linux

package podnet

import (
	"os"
	"testing"

	"github.com/kindlike/kindlike/images/agent/nettest"
	"github.com/kindlike/kindlike/images/agent/portcheck"
)

func TestMain(m *testing.M) {
	nettest.Main(m, map[string]func() error{
		"network-pod": runNetworkPod,
		"check-ports": func() error { return portcheck.Run(os.Args[1:]) },
	})
}
