package render

import (
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/limit"
	"github.com/kindlike/kindlike/pkg/internal/patch"
)

// A cluster's record is rendered for status and start, and is not validated again.
func TestRecordedPatchesPastTheLimitsStillApply(t *testing.T) {
	recorded := &config.Cluster{
		KubeadmConfigPatches: []string{"kind: K\ndeep: " + strings.Repeat("{a: ", 150) + "1" + strings.Repeat("}", 150)},
		KubeadmConfigPatchesJSON6902: []config.PatchJSON6902{
			{Kind: "K", Patch: "[{op: add, path: /list/1001/a, value: 1}, {op: copy, from: /kind, path: /copy}]"},
		},
	}
	if recorded.Validate() == nil {
		t.Fatal("the patches are within the limits")
	}
	patches, err := collectPatches(recorded)
	if err != nil {
		t.Fatal(err)
	}
	document, err := defaults{renderer: &renderer{patches: patches}}.patched(patch.Object{"kind": "K"})
	list, _ := document["list"].([]any)
	if err != nil || limit.OfJSON(document).Depth != 151 || len(list) != 1002 || document["copy"] != "K" {
		t.Errorf("got %+v, %v", limit.OfJSON(document), err)
	}
}
