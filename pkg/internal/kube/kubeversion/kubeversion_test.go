package kubeversion

import "testing"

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
