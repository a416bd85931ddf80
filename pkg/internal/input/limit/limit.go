// Package limit measures users' documents before a parser or a printer can multiply them.
package limit

import (
	"fmt"
	"math"
	"strings"
)

const (
	// MaxDepth is how deep any document may nest. Large CustomResourceDefinitions reach about 40.
	MaxDepth = 100
	// MaxName is the length of a field's name with those of its parents. Parsers and printers repeat it for each child.
	MaxName = 1024
	// None stands for no limit. Sizes stop growing there, so that they cannot overflow.
	None = math.MaxInt32 / 2
)

// Error is an input that is past a limit.
type Error struct {
	// Excess says what there is too much of, as "100 levels of nesting" does.
	Excess string
	Remedy string
}

func (e *Error) Error() string {
	return fmt.Sprintf("has more than %s, which is the limit; %s", e.Excess, e.Remedy)
}

// Exceeded returns the [Error] for more than most of something.
func Exceeded(most int, what, remedy string) error {
	return &Error{Excess: fmt.Sprint(most, " ", what), Remedy: remedy}
}

// ExceededBytes is [Exceeded] for a whole number of MiB.
func ExceededBytes(most int, what, remedy string) error {
	return Exceeded(most>>20, strings.TrimSpace("MiB "+what), remedy)
}

// ErrDepth and ErrName are the errors for [MaxDepth] and [MaxName].
var (
	ErrDepth = Exceeded(MaxDepth, "levels of nesting", "flatten it, and see that no alias is inside what it stands for")
	ErrName  = Exceeded(MaxName, "bytes in a field's name with those of its parents", "shorten the names")
)

// Size is the size of a document with its aliases written out.
type Size struct {
	// Bytes counts the text of keys and scalars. Values counts keys, scalars, lists and mappings.
	Bytes, Values int
	// Depth and Name are the greatest that any field has.
	Depth, Name int
}

// Plus returns the size of two documents side by side.
func (s Size) Plus(other Size) Size {
	return Size{
		Bytes: min(s.Bytes+other.Bytes, None), Values: min(s.Values+other.Values, None),
		Depth: max(s.Depth, other.Depth), Name: max(s.Name, other.Name),
	}
}

// Under returns the size of a value together with a key that has keyBytes of text.
func (s Size) Under(keyBytes int) Size {
	return s.Plus(Size{Bytes: keyBytes, Values: 1, Depth: s.Depth, Name: min(s.Name+keyBytes, None)})
}

// Nested returns the size of a list or mapping whose content has size s.
func (s Size) Nested() Size {
	return s.Plus(Size{Values: 1, Depth: s.Depth + 1})
}

// Check returns an [Error] if s is past most. scope says what was counted, as "in all manifests" does.
func (s Size) Check(most Size, scope, remedy string) error {
	switch {
	case s.Depth > most.Depth:
		return ErrDepth
	case s.Name > most.Name:
		return ErrName
	case s.Values > most.Values:
		return Exceeded(most.Values, "values "+scope, remedy)
	case s.Bytes > most.Bytes:
		return ExceededBytes(most.Bytes, "of text "+scope, remedy)
	}
	return nil
}

// OfJSON measures a value that was decoded from JSON.
func OfJSON(value any) Size {
	var content Size
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			content = content.Plus(OfJSON(child).Under(len(key)))
		}
	case []any:
		for _, child := range value {
			content = content.Plus(OfJSON(child))
		}
	case string:
		return Size{Bytes: len(value), Values: 1}
	default:
		return Size{Values: 1}
	}
	return content.Nested()
}
