package patch

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

const (
	// Each patch copies the document that it changes, so their number multiplies the work.
	maxInList   = 100
	maxInConfig = 2500
	// maxIndex is low because adding at an index fills the list up to there.
	maxIndex = 1000
	// maxCopies bounds how deep a document can get before [Operations.Apply] measures it.
	maxCopies = 100

	shorten = "shorten the patches, or repeat less with aliases"
)

// maxSize is for all the patches of a config together.
var maxSize = limit.Size{Bytes: 1 << 20, Values: 100_000, Depth: limit.MaxDepth, Name: limit.MaxName}

// Budget holds the patches of one config to their limits. Its methods return a [limit.Error], or
// the error of a patch that is too malformed to be measured. Parse only a patch that has passed.
//
// The parsers themselves have no limits, so a cluster opens whatever patches its record has.
type Budget struct {
	used             limit.Size
	inList, inConfig int
	// written and separators count the texts as they are, comments and all.
	written, separators int
}

// StartList says that the next patches are in another list of the config.
func (b *Budget) StartList() { b.inList = 0 }

// AddMerge counts a text for [ParseMerges], in which each document is a patch.
func (b *Budget) AddMerge(text string) error {
	if err := b.addText(text); err != nil {
		return err
	}
	counted := false
	for document, err := range splitMerges(text) {
		// addText has counted the first.
		if err == nil && counted {
			err = b.countPatch()
		}
		counted = true
		if err == nil {
			err = b.addYAML(document)
		}
		if err != nil {
			return unlessLimit(err, errNotYAML)
		}
	}
	return nil
}

// AddOperations counts a text for [ParseOperations].
func (b *Budget) AddOperations(text string) error {
	if err := b.addText(text); err != nil {
		return err
	}
	if err := b.addYAML([]byte(text)); err != nil {
		return unlessLimit(err, errNotOperations)
	}
	parsed, err := ParseOperations(text)
	if err != nil {
		return err
	}
	if parsed.copies() > maxCopies {
		return limit.Exceeded(maxCopies, "copy and move operations", "write the values out with add")
	}
	for _, operation := range parsed.list {
		if err := b.addPath(operation); err != nil {
			return err
		}
	}
	return nil
}

// AddTOML counts a text for [ParseTOML].
func (b *Budget) AddTOML(text string) error {
	if err := b.addText(text); err != nil {
		return err
	}
	return b.add(measureTOML(text))
}

// addText counts a patch as it is written, and refuses one that is too large to be given to a parser.
func (b *Budget) addText(text string) error {
	if err := b.countPatch(); err != nil {
		return err
	}
	b.written += len(text)
	if b.written > maxSize.Bytes {
		return limit.ExceededBytes(maxSize.Bytes, "of text with the config's other patches", shorten)
	}
	b.separators += limit.Separators([]byte(text))
	if b.separators > limit.MaxSeparators {
		return limit.Exceeded(limit.MaxSeparators, limit.SeparatorsName+" with the config's other patches", shorten)
	}
	return nil
}

// addYAML counts the first document of a text, which is all that is read of it.
func (b *Budget) addYAML(text []byte) error {
	for root, err := range limit.Documents(text) {
		if err != nil {
			return err
		}
		return b.add(limit.OfYAML(root))
	}
	return nil
}

// addPath counts the parents and the list entries that an operation makes where they are missing.
func (b *Budget) addPath(operation jsonpatch.Operation) error {
	path, _ := operation.Path() // Decoding has checked that there is one.
	made := limit.Size{Depth: strings.Count(path, "/"), Name: len(path)}
	if operation.Kind() != "add" {
		return b.add(made)
	}
	value, _ := operation.ValueInterface() // Likewise.
	below := limit.OfJSON(value)
	made = limit.Size{Values: made.Depth, Depth: made.Depth + below.Depth, Name: made.Name + below.Name}
	for part := range strings.SplitSeq(path, "/") {
		index, err := strconv.Atoi(part)
		if err != nil || index < 0 {
			continue
		}
		if index > maxIndex {
			const remedy = "append with '-', or use a merge patch for a key that is a number"
			return limit.Exceeded(maxIndex, "as a list index", remedy)
		}
		made.Values += index
	}
	return b.add(made)
}

func (b *Budget) countPatch() error {
	b.inList++
	b.inConfig++
	switch {
	case b.inList > maxInList:
		return limit.Exceeded(maxInList, "patches in its list", "combine them")
	case b.inConfig > maxInConfig:
		return limit.Exceeded(maxInConfig, "patches in the config", "combine them, or move those that nodes share to the top")
	}
	return nil
}

func (b *Budget) add(size limit.Size) error {
	b.used = b.used.Plus(size)
	return b.used.Check(maxSize, "with the config's other patches and with aliases written out", shorten)
}

// unlessLimit puts what a syntax error means before it.
func unlessLimit(err, meaning error) error {
	if _, pastLimit := errors.AsType[*limit.Error](err); pastLimit {
		return err
	}
	return fmt.Errorf("%w: %w", meaning, err)
}
