// Package yamlhint finds the causes of YAML errors that a parser's message does not name.
package yamlhint

import (
	"bytes"
	"fmt"
)

// For returns "; cause, so remedy" for the first likely cause in a text that did not parse, or else "".
// firstLine is the number that the text's first line has in its file.
func For(text []byte, firstLine int) string {
	number := firstLine
	for line := range bytes.Lines(text) {
		switch {
		case bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\t")):
			return fmt.Sprintf("; line %d is indented with a tab, so use spaces", number)
		case bytes.ContainsRune(line, '\u00a0'):
			return fmt.Sprintf("; line %d has a no-break space, as from a web page, so type a plain one", number)
		case bytes.HasPrefix(line, []byte("```")):
			return fmt.Sprintf("; line %d is a Markdown fence, so remove it", number)
		}
		number++
	}
	return ""
}
