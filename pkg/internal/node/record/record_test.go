package record

import (
	"errors"
	"os"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/input/format"
)

// Records outlive the program that wrote them, so testdata keeps one of each format.
func TestFormatVersion1Opens(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.json")
	if err != nil {
		t.Fatal(err)
	}
	r, err := parse(data, "n")
	if n := r.Find("kind-control-plane"); err != nil || r.Config.Name != "kind" || r.KubernetesVersion != "v1.34.3" || r.Generation != 2 ||
		r.InitNode.Name != "kind-control-plane" || n.Addresses.V4.String() != "172.18.162.68" || n.Phase != Member || n.LabelsAndTaints.Labels["tier"] != "db" {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestANewerFormatIsToldFromDamage(t *testing.T) {
	for text, wantTooNew := range map[string]bool{`{"nodes": 7, "formatVersion": 3}`: true, `{"nodes": 7, "formatVersion": 1}`: false, `{"form`: false, `{}`: false} {
		_, err := parse([]byte(text), "n")
		if _, tooNew := errors.AsType[*format.TooNewError](err); err == nil || tooNew != wantTooNew {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestARecordKeepsItsPatchRulesWhenItIsRewritten(t *testing.T) {
	released, err := os.ReadFile("testdata/v1.json")
	if err != nil {
		t.Fatal(err)
	}
	// The numbers are part of the format.
	current := []byte(`{"formatVersion": 2, "generation": 1, "config": {}, "patchRules": 1}`)
	for want, data := range map[PatchRules][]byte{OriginalPatchRules: released, CurrentPatchRules: current} {
		for range 2 {
			r, err := parse(data, "n")
			if err != nil || r.PatchRules != want {
				t.Fatalf("got %d, %v; want %d", r.PatchRules, err, want)
			}
			if data, err = r.encode(); err != nil {
				t.Fatal(err)
			}
		}
	}
}
