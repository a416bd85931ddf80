package podnetwork

import (
	"net/netip"
	"strings"
	"testing"
)

// The rules are those of pkg/cluster/internal/create/actions/installcni/cni.go in kind v0.33.0.
func TestAManifestIsChangedOnlyAsItAsks(t *testing.T) {
	const daemonSet = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cni}
spec: {template: {spec: {containers: [{name: a, args: ["{{ .PodSubnet }}"]}, {name: b}]}}}
`
	network := Network{API: "192.0.2.1:6443"}
	network.Pods = []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}
	for comment, want := range map[string]struct{ subnets, endpoints int }{
		"":              {0, 0},
		templateRequest: {1, 0},
		patchRequest:    {0, 1},
	} {
		objects, err := network.render([]byte("# " + comment + daemonSet))
		if err != nil {
			t.Fatal(err)
		}
		text, err := objects[0].MarshalJSON()
		if err != nil {
			t.Fatal(err)
		}
		subnets, endpoints := strings.Count(string(text), "10.244.0.0/16"), strings.Count(string(text), network.API)
		if subnets != want.subnets || endpoints != want.endpoints {
			t.Errorf("%q: got %s", comment, text)
		}
	}
}
