// Package transcript keeps the end of a program's output, to explain its failure.
package transcript

import (
	"io"
	"regexp"
	"strings"
	"sync"

	"github.com/kindlike/kindlike/pkg/internal/secret"
)

const (
	keptBytes  = 64 << 10
	shownLines = 20
	shownWidth = 500
)

// Tail is a writer that remembers the last of what it was given. It is safe for concurrent use.
type Tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	if excess := len(t.text) - keptBytes; excess > 0 {
		t.text = t.text[excess:]
	}
	return len(p), nil
}

// Tee returns a writer to both t and w, which may be nil.
func (t *Tail) Tee(w io.Writer) io.Writer {
	if w == nil {
		return t
	}
	return io.MultiWriter(t, w)
}

var terminalCodes = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]|\r`)

// String returns what is remembered, without terminal codes or anything that has the shape of a secret.
func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := terminalCodes.ReplaceAllString(string(t.text), "")
	return strings.TrimSpace(secret.Scrub(text))
}

// Quote returns the last lines as an indented block to append to a message, or "" if there are none.
func (t *Tail) Quote() string {
	text := t.String()
	if text == "" {
		return ""
	}
	lines := strings.Split(text, "\n")
	var block strings.Builder
	for _, line := range lines[max(len(lines)-shownLines, 0):] {
		if len(line) > shownWidth {
			line = strings.ToValidUTF8(line[:shownWidth], "") + "…"
		}
		block.WriteString("\n  | " + line)
	}
	return block.String()
}
