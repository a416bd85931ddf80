package secret

import (
	"strings"
	"testing"
)

func TestFilter(t *testing.T) {
	const (
		begin, end = "-----BEGIN EC PRIVATE KEY-----", "-----END EC PRIVATE KEY-----"
		gone       = Placeholder
	)
	k3s := "K10" + strings.Repeat("a", 64) + "::"
	known := []Value{New(`pa"ss<word`), New("inside"), New("has inside it"), New("line one\nline two"), New("true"), {}}
	for text, want := range map[string]string{
		"plain\nno newline": "plain\nno newline",
		"1 " + begin + "\n2 secret\n3 " + end + "\n4 kept\n":       "1 " + gone + "\n4 kept\n",
		`{"a": "` + begin + `\nsecret\n` + end + `", "b": 1}`:      `{"a": "` + gone + `", "b": 1}`,
		"client-key-data: LS0tLS1CRUdJTiBFQyBQ\n":                  "client-key-data: " + gone + "\n",
		"proxy http://me:p@ss@host:80/a@b\n":                       "proxy http://me:" + gone + "@host:80/a@b\n",
		`"HTTPS_PROXY=me:pw@host:80" no_proxy=a:1`:                 `"HTTPS_PROXY=me:` + gone + `@host:80" no_proxy=a:1`,
		"abcdef.0123456789abcdef, --token=ghijkl.0123456789abcdef": "abcdef." + gone + ", --token=ghijkl." + gone,
		"abcdefg.0123456789abcdef abcdef.0123456789abcdefg":        "abcdefg.0123456789abcdef abcdef.0123456789abcdefg",
		k3s + "server:password next":                               k3s + gone + " next",
		"Bearer eyJhbGciOiJSUzI1NiJ9.eyJh-x.c2ln_ next":            "Bearer " + gone + " next",

		`pa"ss<word pa\"ss<word pa\"ss\u003cword pa\\\"ss\\u003cword`: strings.TrimSpace(strings.Repeat(gone+" ", 4)),
		"pa%22ss%3Cword cGEic3M8d29yZA==":                             gone + " " + gone,
		"it has inside it, true":                                      "it " + gone + ", true",
		"a line one\nline two\n":                                      "a " + gone + "\n" + gone + "\n",
	} {
		var got strings.Builder
		f := NewFilter(&got, known...)
		for _, b := range []byte(text) {
			_, _ = f.Write([]byte{b})
		}
		if err := f.Flush(); err != nil || got.String() != want {
			t.Errorf("%q became %q, %v", text, &got, err)
		}
	}
}
