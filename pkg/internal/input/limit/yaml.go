package limit

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxSeparators bounds the work of parsing one text. The parser holds a whole document, and cannot be stopped part way.
const MaxSeparators = 300_000

// SeparatorsName is what messages call the things that [Separators] counts.
const SeparatorsName = "separators (commas, colons, brackets and list dashes)"

// Separators counts the characters that can start a value in YAML or JSON, at most two each, without parsing the text.
func Separators(text []byte) (count int) {
	for i, c := range text {
		switch c {
		case ',', ':', '[', '{', '?':
			count++
		case '-':
			// YAML has line breaks outside ASCII too.
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' {
				count++
			}
		}
	}
	return count
}

// CheckSeparators returns an [Error] for a text that is past [MaxSeparators].
func CheckSeparators(text []byte, remedy string) error {
	if Separators(text) > MaxSeparators {
		return Exceeded(MaxSeparators, SeparatorsName, remedy)
	}
	return nil
}

// Documents yields the root of each document of a text that has passed [CheckSeparators]. It expands no alias.
func Documents(text []byte) iter.Seq2[*yaml.Node, error] {
	return func(yield func(*yaml.Node, error) bool) {
		stream := yaml.NewDecoder(bytes.NewReader(text))
		for {
			var document yaml.Node
			err := stream.Decode(&document)
			switch {
			case errors.Is(err, io.EOF):
			case err != nil && strings.Contains(err.Error(), "exceeded max depth"):
				yield(nil, ErrDepth)
			case err != nil:
				yield(nil, err)
			case len(document.Content) == 0 || yield(document.Content[0], nil):
				continue
			}
			return
		}
	}
}

// IsNull reports whether a node is null, as the root of an empty document is.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// OfYAML measures a document as if its aliases were written out, in time that does not depend on them.
func OfYAML(root *yaml.Node) Size { return anchors{}.measure(root) }

// anchors has the size of each node that an alias can stand for.
type anchors map[*yaml.Node]Size

func (a anchors) measure(n *yaml.Node) Size {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Anchor == "" {
		return a.measureContent(n)
	}
	if _, known := a[n]; !known {
		// An alias that is inside what it stands for nests without end.
		a[n] = Size{Depth: None}
		a[n] = a.measureContent(n)
	}
	return a[n]
}

func (a anchors) measureContent(n *yaml.Node) Size {
	var content Size
	switch n.Kind {
	case yaml.MappingNode:
		for pair := range slices.Chunk(n.Content, 2) {
			key := a.measure(pair[0])
			// A key may be a list or a mapping, which has more than its text.
			rest := Size{Values: key.Values - 1, Depth: key.Depth}
			content = content.Plus(a.measure(pair[1]).Under(key.Bytes)).Plus(rest)
		}
	case yaml.SequenceNode:
		for _, item := range n.Content {
			content = content.Plus(a.measure(item))
		}
	default:
		return Size{Bytes: len(n.Value), Values: 1}
	}
	return content.Nested()
}
