package localregistry

import (
	"reflect"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
)

func TestTheHostsNamesForTheRegistryLeadToItsContainer(t *testing.T) {
	own := []config.Registry{{Name: "corp.example"}}
	if got := AllRegistries(&config.Cluster{Registries: own}); !reflect.DeepEqual(got, own) {
		t.Errorf("with no local registry: got %+v", got)
	}
	mirrors := []string{"http://kindlike-registry-5001:5000"}
	want := []config.Registry{
		own[0],
		{Name: "localhost:5001", Mirrors: mirrors, PlainHTTP: true},
		{Name: "127.0.0.1:5001", Mirrors: mirrors, PlainHTTP: true},
		{Name: "kindlike-registry-5001:5000", PlainHTTP: true},
	}
	if got := AllRegistries(&config.Cluster{Registries: own, RegistryPort: 5001}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestToolsFindBothAddresses(t *testing.T) {
	const want = "host: \"localhost:5001\"\nhostFromClusterNetwork: \"kindlike-registry-5001:5000\"\n"
	got := Port(5001).Advertisement()
	name := *got.Namespace + "/" + *got.Name
	if name != "kube-public/local-registry-hosting" || got.Data["localRegistryHosting.v1"] != want {
		t.Errorf("got %s: %q", name, got.Data)
	}
}
