package record

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/input/format"
)

// Records outlive the version that wrote them, so testdata keeps one of each format.
func TestFormatVersion1Opens(t *testing.T) {
	r := readFixture(t, "v1.json")
	n := r.Find("kind-control-plane")
	got := fmt.Sprintln(r.Config.Name, r.KubernetesVersion, r.Generation, r.InitNode.Name,
		n.Addresses.V4, n.Phase, n.LabelsAndTaints.Labels["tier"])
	if got != "kind v1.34.3 2 kind-control-plane 172.18.162.68 member db\n" {
		t.Errorf("got %s", got)
	}
}

func TestPickTakesTheNewestRecordOfOurCluster(t *testing.T) {
	of := func(id string, generation int) Record { return Record{ID: id, Generation: generation} }
	for want, records := range map[string][]Record{
		"0 []":                   nil,
		"a5 [false false false]": {of("a", 3), {}, of("a", 5)},
		"a2 [false true false]":  {of("a", 2), of("b", 9), of("a", 2)},
		// A first record is all that a create which was cut off leaves.
		"b2 [false false false]": {of("a", 1), of("b", 2), of("c", 1)},
	} {
		newest, conflicts := Pick(records)
		if got := fmt.Sprintf("%s%d %v", newest.ID, newest.Generation, conflicts); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestANewerFormatIsToldFromDamage(t *testing.T) {
	for text, wantTooNew := range map[string]bool{
		`{"nodes": 7, "formatVersion": 3}`: true, `{"nodes": 7, "formatVersion": 1}`: false, `{"form`: false, `{}`: false,
	} {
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
			data = []byte(encoded(t, r))
		}
	}
}
