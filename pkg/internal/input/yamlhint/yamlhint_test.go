package yamlhint

import (
	"strings"
	"testing"
)

func TestTheFirstCauseIsNamedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"a:\n  \tb: 1":      "; line 11 is indented with a tab",
		"a:\u00a01\n\tb: 1": "; line 10 has a no-break space",
		"a: 1\n\n```":       "; line 12 is a Markdown fence",
		"a: \"\t```\"":      "",
	} {
		if got, _, _ := strings.Cut(For([]byte(text), 10), ","); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
