package manifests

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
	"github.com/kindlike/kindlike/pkg/internal/input/yamlhint"
)

// document is the text from one "---" to the next.
type document struct {
	source string
	line   int
	text   []byte
	// json has the objects of a text that turns out to be JSON, where they need no "---" between them.
	json []json.RawMessage
}

// splitDocuments yields parts of text, and at least one. It copies nothing, so that a text past a limit costs little.
func splitDocuments(text []byte, source string) iter.Seq[*document] {
	return func(yield func(*document) bool) {
		line := 1
		for {
			end := nextDocument(text)
			if !yield(&document{source: source, line: line, text: text[:end]}) || end == len(text) {
				return
			}
			line += bytes.Count(text[:end], []byte("\n"))
			text = text[end:]
		}
	}
}

// nextDocument returns where the first "---" after the start of text is, or else its length.
func nextDocument(text []byte) int {
	const marker = "---"
	for at := 0; ; {
		found := bytes.Index(text[at:], []byte(marker))
		if found < 0 {
			return len(text)
		}
		start := at + found
		at = start + len(marker)
		startsLine := start > 0 && (text[start-1] == '\n' || text[start-1] == '\r')
		if startsLine && endsMarker(text[at:]) {
			return start
		}
	}
}

// endsMarker reports whether "---" is a marker if rest follows it. kubectl also accepts a comment right after one.
func endsMarker(rest []byte) bool { return len(rest) == 0 || rest[0] <= ' ' || rest[0] == '#' }

// body leaves out the document's marker.
func (d *document) body() []byte {
	rest, marked := bytes.CutPrefix(d.text, []byte("---"))
	if marked && endsMarker(rest) {
		return rest
	}
	return d.text
}

func (d *document) locate(err error) error { return fmt.Errorf("%s:%d: %w", d.source, d.line, err) }

func (d *document) malformed(err error) error {
	if errors.Is(err, limit.ErrDepth) || strings.Contains(err.Error(), "exceeded max depth") {
		return d.locate(limit.ErrDepth)
	}
	return fmt.Errorf("%s is not YAML or JSON with Kubernetes objects: in the document that starts on line %d: %w%s",
		d.source, d.line, err, yamlhint.For(d.text, d.line))
}

// measure parses the document, and expands no alias.
func (d *document) measure() (size limit.Size, err error) {
	d.json = splitJSON(d.body())
	if d.json != nil {
		for _, text := range d.json {
			var value any
			if err := kubejson.Unmarshal(text, &value); err != nil {
				return size, d.malformed(err)
			}
			size = size.Plus(limit.OfJSON(value))
		}
		return size, nil
	}
	first := true
	for root, err := range limit.Documents(d.body()) {
		// The decoder would drop what follows the first object in silence.
		if err == nil && !first {
			err = errors.New("there is a second object; put a line with '---' before that")
		}
		if err != nil {
			return size, d.malformed(err)
		}
		size = limit.OfYAML(root)
		first = false
	}
	return size, nil
}

// splitJSON returns the values of a text that is nothing but JSON and starts with an object, or else nil.
func splitJSON(text []byte) (values []json.RawMessage) {
	// JSON's decoder would replace the bytes of another encoding in silence.
	if !yaml.IsJSONBuffer(text) || !utf8.Valid(text) {
		return nil
	}
	stream := json.NewDecoder(bytes.NewReader(text))
	for {
		var value json.RawMessage
		err := stream.Decode(&value)
		if errors.Is(err, io.EOF) {
			return values
		}
		if err != nil || (value[0] != '{' && value[0] != '[') {
			return nil
		}
		values = append(values, value)
	}
}

// decode returns the objects of a document that has been measured. Whole numbers stay exact.
func (d *document) decode() ([]*unstructured.Unstructured, error) {
	texts := d.json
	unmarshal := kubejson.Unmarshal
	if texts == nil {
		texts = []json.RawMessage{d.body()}
		unmarshal = yaml.Unmarshal
	}
	var objects []*unstructured.Unstructured
	for _, text := range texts {
		object := &unstructured.Unstructured{}
		if err := unmarshal(text, &object.Object); err != nil {
			return nil, d.malformed(err)
		}
		if len(object.Object) > 0 {
			objects = append(objects, object)
		}
	}
	return objects, nil
}

// decode fills in an entry's objects.
func decode(ctx context.Context, e *entry) error {
	inSource := map[string]int{}
	err := e.eachDocument(ctx, func(d *document) error {
		var add func(item runtime.Object) error
		add = func(item runtime.Object) error {
			switch object := item.(*unstructured.Unstructured); {
			case object.IsList():
				return object.EachListItem(add)
			case object.GetKind() == "Kustomization" && object.GetName() == "":
				return errors.New("is a kustomization; save the output of 'kubectl kustomize', and name that")
			case object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "":
				number := inSource[d.source] + 1
				return fmt.Errorf("object %d needs apiVersion, kind and metadata.name; add what is missing", number)
			default:
				inSource[d.source]++
				e.objects = append(e.objects, Object{object, d.source})
				return nil
			}
		}
		objects, err := d.decode()
		for _, object := range objects {
			if err := add(object); err != nil {
				return fmt.Errorf("%s: %w", d.source, err)
			}
		}
		return err
	})
	if err == nil && len(e.objects) == 0 {
		return errors.New("has no objects; name a YAML or JSON file with some, or a directory of such files")
	}
	return err
}
