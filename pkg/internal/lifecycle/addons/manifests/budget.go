package manifests

import (
	"context"
	"io"

	"github.com/kindlike/kindlike/pkg/internal/input/bom"
	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

const (
	// These are for all the manifests of a config together, because their objects are held until they are applied.
	maxBytes      = 64 << 20
	maxSeparators = 2_000_000
	maxDocuments  = 100_000

	// maxDocumentBytes leaves room for indentation, and for a List. The API takes 3 MiB of JSON for an object.
	maxDocumentBytes = 16 << 20
	// maxValues is for one document. A separator starts at most two values.
	maxValues = 2 * limit.MaxSeparators

	inAll       = "in all manifests"
	listFewer   = "list fewer, and apply the others with kubectl"
	splitItUp   = "give each object a document of its own, with '---' between them"
	fewerCopies = "repeat less with aliases"
)

var (
	maxDocumentSize = limit.Size{Bytes: maxDocumentBytes, Values: maxValues, Depth: limit.MaxDepth, Name: limit.None}
	maxTotalSize    = limit.Size{Bytes: maxBytes, Values: 2 * maxSeparators, Depth: limit.MaxDepth, Name: limit.None}
)

// budget is what the manifests of one config have used of their limits.
type budget struct {
	bytes, separators, documents int
	expanded                     limit.Size
}

// readText returns at most room bytes of UTF-8, whichever Unicode encoding a byte order mark announces.
func readText(from io.Reader, room int) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(bom.NewReader(from), int64(room)+1))
	if len(text) > room {
		return nil, limit.ExceededBytes(maxBytes, inAll, listFewer)
	}
	return text, err
}

// split returns the documents of a text, and checks the limits that need no parser.
func (b *budget) split(text []byte, source string) (documents []*document, err error) {
	b.bytes += len(text)
	for d := range splitDocuments(text, source) {
		if err := b.count(d); err != nil {
			return nil, d.locate(err)
		}
		documents = append(documents, d)
	}
	return documents, nil
}

func (b *budget) count(d *document) error {
	separators := limit.Separators(d.text)
	b.separators += separators
	b.documents++
	switch {
	case len(d.text) > maxDocumentBytes:
		return limit.ExceededBytes(maxDocumentBytes, "in one document", splitItUp)
	case separators > limit.MaxSeparators:
		return limit.Exceeded(limit.MaxSeparators, limit.SeparatorsName+" in one document", splitItUp)
	case b.separators > maxSeparators:
		return limit.Exceeded(maxSeparators, limit.SeparatorsName+" "+inAll, listFewer)
	case b.documents > maxDocuments:
		return limit.Exceeded(maxDocuments, "documents "+inAll, listFewer)
	}
	return nil
}

// measure checks the depth of an entry's documents, and what their aliases expand to.
func (b *budget) measure(ctx context.Context, e *entry) error {
	return e.eachDocument(ctx, func(d *document) error {
		size, err := d.measure()
		if err != nil {
			return err
		}
		b.expanded = b.expanded.Plus(size)
		err = size.Check(maxDocumentSize, "in one document with its aliases written out", fewerCopies)
		if err == nil {
			err = b.expanded.Check(maxTotalSize, inAll+" with their aliases written out", fewerCopies)
		}
		if err != nil {
			return d.locate(err)
		}
		return nil
	})
}
