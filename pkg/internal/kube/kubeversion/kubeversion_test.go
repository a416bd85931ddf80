package kubeversion

import (
	"cmp"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"1.34.3": "v1.34.3", "v1.34.3\n": "v1.34.3", "1.34": "v1.34", "v1.35.0-rc.1": "v1.35.0-rc.1",
		"v1.36.0-alpha.0.5+abc": "v1.36.0-alpha.0.5+abc",
		"latest":                "", "2.0.0": "", "1.34.": "", "1.34.3/../x": "", "": "",
	} {
		if got, err := Parse(text); (err == nil) != (want != "") || (err == nil && got.String() != want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestCompare(t *testing.T) {
	compare := func(a, b string) int {
		first, _ := Parse(a)
		second, _ := Parse(b)
		return first.Compare(second)
	}
	ascending := []string{"1.9.12", "1.34.0-alpha.2", "1.34.0-rc.1", "1.34.0", "1.34.9", "1.34.10", "1.35", "1.100.0"}
	for i, a := range ascending {
		for j, b := range ascending {
			if got := compare(a, b); got != cmp.Compare(i, j) {
				t.Errorf("%s and %s: got %d", a, b, got)
			}
		}
	}
	for _, same := range []string{"1.34", "1.34.3+k3s1"} {
		if got := compare("1.34.3", same); got != 0 {
			t.Errorf("1.34.3 and %s: got %d", same, got)
		}
	}
}
