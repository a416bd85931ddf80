package agent

import (
	"bytes"
	"debug/elf"
	"os"
	"testing"

	"golang.org/x/mod/modfile"

	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
)

// This is what a kindlike from "go install" does on first use.
func TestCompileMakesAStaticLinuxBinary(t *testing.T) {
	t.Setenv("GOOS", "darwin")
	binary, err := Compile(t.Context(), "arm64")
	if err != nil {
		t.Fatal(err)
	}
	file, err := elf.NewFile(bytes.NewReader(binary))
	if err != nil || file.Machine != elf.EM_AARCH64 || file.Section(".interp") != nil {
		t.Errorf("not a static arm64 binary: %v", err)
	}
}

// The agent's tests run with the project's modules, and nodes get those of agent.mod.
func TestTheAgentIsBuiltWithTheModulesThatItIsTestedWith(t *testing.T) {
	versions := func(data []byte) map[string]string {
		file, err := modfile.Parse("go.mod", data, nil)
		if err != nil {
			t.Fatal(err)
		}
		required := map[string]string{}
		for _, each := range file.Require {
			required[each.Mod.Path] = each.Mod.Version
		}
		return required
	}
	data, err := os.ReadFile("../../../../go.mod")
	if err != nil {
		t.Fatal(err)
	}
	project := versions(data)
	for module, version := range versions(embedded.Read("agent/agent.mod")) {
		// A module that the project does not list is not compiled in. Only a dependency's own tests need it.
		if tested, listed := project[module]; listed && tested != version {
			t.Errorf("agent.mod has %s %s, and go.mod %s; run 'make agent-modules'", module, version, tested)
		}
	}
}
