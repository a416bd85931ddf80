package patch

import (
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

// tomlPlace is how deep a place in a TOML document is, and how long the keys that lead there are.
type tomlPlace struct{ depth, name int }

// tomlScan follows the nesting of a TOML text. It finds no mistakes: the parser stops at the first one.
type tomlScan struct {
	size limit.Size
	// table is the place that the last [header] named, and at is that of the key or value being read.
	table, at tomlPlace
	// open has the arrays and inline tables that have not ended.
	open            []tomlBracket
	inKey, inHeader bool
}

type tomlBracket struct {
	inside  tomlPlace
	isTable bool
}

// measureTOML comes before the parser, which has no limits, and whose cost grows with the square of the depth.
func measureTOML(text string) limit.Size {
	root := tomlPlace{depth: 1}
	s := tomlScan{table: root, at: root, inKey: true}
	for text != "" && s.size.Depth <= limit.MaxDepth {
		token := tomlToken(text)
		text = text[len(token):]
		s.read(token)
		s.size = s.size.Plus(limit.Size{Depth: s.at.depth, Name: s.at.name})
	}
	return s.size
}

func (s *tomlScan) read(token string) {
	switch c := token[0]; {
	case c == '#' || c == ' ' || c == '\t':
	case c == '\n' || c == '\r':
		if len(s.open) == 0 {
			s.at = s.table
			s.inKey, s.inHeader = true, false
		}
	case c == '[' && s.inKey && len(s.open) == 0:
		if !s.inHeader {
			s.at = tomlPlace{depth: 1}
			s.inHeader = true
		}
		s.descend()
	case c == '[' || c == '{':
		s.descend()
		s.inKey = c == '{'
		s.open = append(s.open, tomlBracket{inside: s.at, isTable: s.inKey})
	case c == ']' && s.inHeader:
		s.table = s.at
	case (c == ']' || c == '}') && len(s.open) > 0:
		s.open = s.open[:len(s.open)-1]
		s.inKey = false
	case c == ',' && len(s.open) > 0:
		innermost := s.open[len(s.open)-1]
		s.at, s.inKey = innermost.inside, innermost.isTable
		s.size.Values++
	case c == '=':
		s.inKey = false
		s.size.Values += 2
	case c == '.' && s.inKey:
		s.descend()
	case s.inKey:
		s.at.name += len(token)
	}
}

func (s *tomlScan) descend() {
	s.at.depth++
	s.size.Values += 2
}

// tomlToken returns the comment, the string or else the single byte that text starts with.
func tomlToken(text string) string {
	switch text[0] {
	case '#':
		if end := strings.IndexAny(text, "\r\n"); end >= 0 {
			return text[:end]
		}
		return text
	case '"', '\'':
		return tomlString(text)
	}
	return text[:1]
}

func tomlString(text string) string {
	quote := text[:1]
	delimiter := quote
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(text, triple) {
		delimiter = triple
	}
	for i := len(delimiter); i < len(text); i++ {
		if text[i] == '\\' && quote == `"` {
			i++
			continue
		}
		if !strings.HasPrefix(text[i:], delimiter) {
			continue
		}
		rest := text[i+len(delimiter):]
		if delimiter != quote {
			// A multi-line string may end in quotes of its own.
			rest = strings.TrimLeft(rest, quote)
		}
		return text[:len(text)-len(rest)]
	}
	return text
}
