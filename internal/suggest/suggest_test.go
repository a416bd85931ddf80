package suggest

import "testing"

func TestDidYouMean(t *testing.T) {
	choices := []string{"kind", "staging", "dev", "dev2", "dev-worker"}
	for word, want := range map[string]string{
		"knid":    `did you mean "kind"?`,
		"Stagign": `did you mean "staging"?`,
		"dev3":    `did you mean "dev" or "dev2"?`,
		"worker":  `did you mean "dev-worker"?`,
		"qa":      "",
		"":        "",
	} {
		if got := DidYouMean(word, choices); got != want {
			t.Errorf("%q: got %q, want %q", word, got, want)
		}
	}
}
