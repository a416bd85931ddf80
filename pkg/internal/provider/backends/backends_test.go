package backends

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/provider/container"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/inventory"
)

func TestEachNameChoosesItsOwnBackend(t *testing.T) {
	for _, backend := range All() {
		for _, name := range backend.Names() {
			if got, err := Named(name); err != nil || got != backend {
				t.Errorf("%s: got %T, %v", name, got, err)
			}
		}
	}
	if _, err := Named("lxc"); !strings.HasPrefix(fmt.Sprint(err), `"lxc" is not one of ["docker"`) {
		t.Errorf("got %v", err)
	}
}

func TestAClusterIsInContainersUnlessAnotherBackendKnowsIt(t *testing.T) {
	t.Setenv("KINDLIKE_CONFIG_DIR", t.TempDir())
	hosts := []inventory.Host{{Node: "a", SSH: config.SSH{Host: "a.invalid"}}}
	if err := (inventory.Inventory{Cluster: "lab", Hosts: hosts}).Save(); err != nil {
		t.Fatal(err)
	}
	for cluster, want := range map[string]any{"lab": ssh.Backend{}, "other": container.Backend{}} {
		if got, err := Of(cluster); err != nil || got != want {
			t.Errorf("%s: got %T, %v", cluster, got, err)
		}
	}
}
