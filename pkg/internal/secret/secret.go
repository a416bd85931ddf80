// Package secret keeps keys, tokens and passwords out of output.
//
// What kindlike makes or is given is held in a [Value]. [Mark] does that for the documents that users write,
// and a [Filter] is the last line of defence for the text that other programs print.
package secret

import (
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"strings"
)

// Placeholder is shown in place of a secret.
const Placeholder = "[removed by kindlike]"

// Value is text that prints, logs and marshals as [Placeholder]. Its zero value is empty.
type Value struct {
	// This forbids ==, which would compare the pointers.
	_ [0]func()
	// fmt calls no method of a Value in an unexported field, and then prints only this address.
	content *string
}

// New marks content as secret.
func New[T ~string | ~[]byte](content T) Value { return Value{content: new(string(content))} }

// Reveal returns the content. Call it where the secret is used, and do not keep the result.
func (v Value) Reveal() string {
	if v.content == nil {
		return ""
	}
	return *v.content
}

// RevealBytes is [Value.Reveal] for those who take bytes.
func (v Value) RevealBytes() []byte { return []byte(v.Reveal()) }

// Empty reports whether there is no content.
func (v Value) Empty() bool { return v.Reveal() == "" }

// Format writes the placeholder, whatever the verb.
func (Value) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, Placeholder) }

// LogValue is the placeholder.
func (Value) LogValue() slog.Value { return slog.StringValue(Placeholder) }

// MarshalText gives JSON, YAML and TOML the placeholder.
func (Value) MarshalText() ([]byte, error) { return []byte(Placeholder), nil }

var scheme = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*://`)

// SplitURL takes "user:password" out of a URL. As with proxies, the scheme may be missing and the password unescaped.
// The user goes too, because some proxies take a token there.
func SplitURL(url string) (public string, credentials Value) {
	start, end := len(scheme.FindString(url)), strings.LastIndex(url, "@")
	if end < 0 {
		return url, Value{}
	}
	return url[:start] + url[end+1:], New(url[start:end])
}

// IsProxyVariable reports whether an environment variable names a proxy, by the rule that kubeadm has for them.
func IsProxyVariable(name string) bool { return strings.HasSuffix(strings.ToLower(name), "_proxy") }
