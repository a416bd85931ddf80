package format

import (
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	type document struct{ Name string }
	for _, tc := range []struct{ data, name, problem string }{
		{data: `{"formatVersion": 1, "name": "old"}`, name: "old"},
		{data: `{"formatVersion": 2, "name": "current"}`, name: "current"},
		{data: `{"formatVersion": 3, "name": ["another type"]}`, problem: "the file was made by a newer kindlike"},
		{data: `{"formatVersion": 2, "name": ["another type"]}`, problem: "the file is damaged"},
		{data: `{"formatVersion": 3`, problem: "the file is damaged"},
	} {
		got, err := Decode[document]("the file", []byte(tc.data), 2)
		tooNew := strings.Contains(tc.problem, "newer")
		if got.Name != tc.name || (err == nil) != (tc.problem == "") || IsTooNew(err) != tooNew {
			t.Errorf("%s: got %v, %v", tc.data, got, err)
		}
		if err != nil && !strings.HasPrefix(err.Error(), tc.problem) {
			t.Errorf("%s: got %q, want %q", tc.data, err, tc.problem)
		}
	}
}
