package secret

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	keyStart = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY-----`)
	keyEnd   = regexp.MustCompile(`-----END [A-Z ]*PRIVATE KEY-----`)

	// shapes are those of secrets whose values cannot be known. Their two groups are kept.
	// Each starts with plain text, which is quick to look for.
	shapes = []*regexp.Regexp{
		// PEM in base64, as kubeconfigs and Secrets hold it.
		regexp.MustCompile(`()LS0tLS1CRUdJTi[A-Za-z0-9+/=]+()`),
		// A ServiceAccount's token.
		regexp.MustCompile(`()eyJhbGciOi[\w-]+\.[\w-]+\.[\w-]+()`),
		// k3s's tokens.
		regexp.MustCompile(`(K10[0-9a-f]{64}::)[^\s"'\\]+()`),
		regexp.MustCompile(`(://[^/\s:@"]*:)[^/\s"]+(@)`),
		regexp.MustCompile(`(_PROXY=["']?[^/\s:@"]*:)[^/\s"]+(@)`),
		regexp.MustCompile(`(_proxy=["']?[^/\s:@"]*:)[^/\s"]+(@)`),
	}
	// A bootstrap token is an ID of six characters, a dot, and the secret.
	tokenSecret = regexp.MustCompile(`\.[a-z0-9]{16}\b`)
	tokenID     = regexp.MustCompile(`\b[a-z0-9]{6}$`)
)

const (
	// longestKey bounds what is lost after the start of a key that never ends. RSA-8192 has about 100 lines.
	longestKey = 120
	// shortest keeps values such as "1" and "true" from being taken out of every line.
	shortest = 6
)

// Filter passes other programs' text on without the secrets that it is told of, and without
// private keys, tokens and the passwords in URLs. Its first write error shows in Flush.
type Filter struct {
	out *bufio.Writer
	// known has the longest first, so that no secret is left in part because it contains another.
	known   []Value
	partial []byte
	// hiding counts down the lines of a key.
	hiding int
}

// NewFilter returns a filter that writes to w.
func NewFilter(w io.Writer, known ...Value) *Filter {
	var texts []string
	for _, value := range known {
		for line := range strings.Lines(value.Reveal()) {
			if line := strings.TrimSpace(line); len(line) >= shortest {
				texts = append(texts, spellings(line)...)
			}
		}
	}
	slices.SortFunc(texts, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	f := &Filter{out: bufio.NewWriter(w)}
	for _, text := range slices.Compact(texts) {
		f.known = append(f.known, New(text))
	}
	return f
}

// spellings are the ways in which programs write text into their logs.
func spellings(text string) []string {
	quoted := func(text string) string {
		text = strconv.Quote(text)
		return text[1 : len(text)-1]
	}
	encoded, _ := json.Marshal(text) // A string always encodes.
	inJSON := string(encoded[1 : len(encoded)-1])
	return []string{
		text, quoted(text), inJSON, quoted(inJSON), url.QueryEscape(text), base64.StdEncoding.EncodeToString([]byte(text)),
	}
}

// Scrub passes one text through a [Filter].
func Scrub(text string) string {
	var scrubbed strings.Builder
	f := NewFilter(&scrubbed)
	_, _ = io.WriteString(f, text)
	_ = f.Flush() // A Builder takes everything.
	return scrubbed.String()
}

func (f *Filter) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		f.partial = append(f.partial, piece...)
		if piece[len(piece)-1] == '\n' {
			f.writeLine()
		}
	}
	return len(p), nil
}

// Flush writes what is left of the last line.
func (f *Filter) Flush() error {
	f.writeLine()
	return f.out.Flush()
}

func (f *Filter) writeLine() {
	line := string(f.partial)
	f.partial = f.partial[:0]
	for line != "" {
		if f.hiding > 0 {
			f.hiding--
			end := keyEnd.FindStringIndex(line)
			if end == nil {
				return
			}
			f.hiding = 0
			line = line[end[1]:]
		}
		start := keyStart.FindStringIndex(line)
		if start == nil {
			_, _ = f.out.WriteString(f.hide(line))
			return
		}
		_, _ = f.out.WriteString(f.hide(line[:start[0]] + Placeholder))
		f.hiding = longestKey
		line = line[start[1]:]
	}
}

func (f *Filter) hide(line string) string {
	for _, value := range f.known {
		line = strings.ReplaceAll(line, value.Reveal(), Placeholder)
	}
	for _, shape := range shapes {
		if shape.MatchString(line) {
			line = shape.ReplaceAllString(line, "${1}"+Placeholder+"${2}")
		}
	}
	for _, found := range slices.Backward(tokenSecret.FindAllStringIndex(line, -1)) {
		if tokenID.MatchString(line[max(found[0]-7, 0):found[0]]) {
			line = line[:found[0]+1] + Placeholder + line[found[1]:]
		}
	}
	return line
}
