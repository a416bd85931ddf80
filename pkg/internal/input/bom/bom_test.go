package bom

import (
	"io"
	"strings"
	"testing"
)

func TestTextBecomesUTF8(t *testing.T) {
	for text, want := range map[string]string{
		"":                      "",
		"aé":                    "aé",
		"a\xe9":                 "a\xe9",
		"\xef\xbb\xbfaé":        "aé",
		"\xff\xfea\x00\xe9\x00": "aé",
		"\xfe\xff\x00a\x00\xe9": "aé",
	} {
		if got, err := Decode([]byte(text)); string(got) != want || err != nil {
			t.Errorf("Decode(%q) = %q, %v", text, got, err)
		}
		if got, err := io.ReadAll(NewReader(strings.NewReader(text))); string(got) != want || err != nil {
			t.Errorf("reading %q gave %q, %v", text, got, err)
		}
	}
}
