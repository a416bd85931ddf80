// Package patch applies users' patches to documents whose shape is theirs to decide.
package patch

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	yamlstream "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

var (
	errNotYAML       = errors.New("the patch is not valid YAML")
	errNotOperations = errors.New("the patch is not a list of operations with 'op', 'path' and 'value'")
)

// Object is a JSON object. Its numbers are json.Number, so that they keep their spelling.
// Functions here never change an Object: they return another, which may share parts with it.
type Object = map[string]any

// Convert copies a value into another type by way of JSON.
func Convert[T any](from any) (to T, err error) {
	data, err := json.Marshal(from)
	if err != nil {
		return to, err
	}
	return decode[T](data)
}

func decode[T any](data []byte) (to T, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&to)
	return to, err
}

// splitMerges yields the text of each YAML document.
func splitMerges(text string) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		documents := yamlstream.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
		for {
			document, err := documents.Read()
			if errors.Is(err, io.EOF) || !yield(document, err) || err != nil {
				return
			}
		}
	}
}

// ParseMerges reads the YAML documents of a merge patch.
func ParseMerges(text string) (patches []Object, err error) {
	for document, err := range splitMerges(text) {
		if err == nil {
			document, err = yaml.YAMLToJSON(document)
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errNotYAML, err)
		}
		parsed, err := decode[Object](document)
		if err != nil {
			return nil, errors.New("the patch is not a set of fields; start it with a line such as 'kind: ClusterConfiguration'")
		}
		if parsed != nil {
			patches = append(patches, parsed)
		}
	}
	return patches, nil
}

// Combiner may merge one key's values in its own way. It returns false to leave that to the usual rules.
type Combiner func(key string, old, patch any) (merged any, handled bool)

// Merge follows RFC 7386: objects merge, null deletes, and all else replaces. combine may be nil.
func Merge(target, patch Object, combine Combiner) Object {
	merged := Object{}
	maps.Copy(merged, target)
	for key, value := range patch {
		if value == nil {
			delete(merged, key)
			continue
		}
		if combine != nil {
			if combined, handled := combine(key, target[key], value); handled {
				merged[key] = combined
				continue
			}
		}
		if object, isObject := value.(Object); isObject {
			old, _ := target[key].(Object)
			value = Merge(old, object, combine)
		}
		merged[key] = value
	}
	return merged
}

// At returns the merge patch that sets the value at a path.
func At(value any, path ...string) Object {
	for i := len(path) - 1; i > 0; i-- {
		value = Object{path[i]: value}
	}
	return Object{path[0]: value}
}

// Get returns the value at a path, or nil.
func Get(object Object, path ...string) (value any) {
	for _, key := range path {
		value = object[key]
		object, _ = value.(Object)
	}
	return value
}

// Diff returns the merge patch that turns from into to, as JSON.
func Diff(from, to Object) ([]byte, error) {
	before, beforeErr := json.Marshal(from)
	after, afterErr := json.Marshal(to)
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return nil, err
	}
	return jsonpatch.CreateMergePatch(before, after)
}

// Operations is an RFC 6902 patch.
type Operations struct{ list jsonpatch.Patch }

// ParseOperations reads an RFC 6902 patch, in JSON or YAML.
func ParseOperations(text string) (parsed Operations, err error) {
	data, err := yaml.YAMLToJSON([]byte(text))
	if err == nil {
		parsed.list, err = jsonpatch.DecodePatch(data)
	}
	if err != nil {
		return parsed, fmt.Errorf("%w: %w", errNotOperations, err)
	}
	return parsed, nil
}

// copies counts the operations whose effect depends on how large the document is.
func (o Operations) copies() (count int) {
	for _, operation := range o.list {
		if kind := operation.Kind(); kind == "copy" || kind == "move" {
			count++
		}
	}
	return count
}

func (o Operations) applyTo(document []byte) (patched []byte, err error) {
	// The library panics on some nulls, as in a test of a list that has one.
	defer func() {
		if recover() != nil {
			err = errors.New("an operation meets a null that it cannot handle")
		}
	}()
	options := jsonpatch.NewApplyOptions()
	// Our documents may lack an empty parent that kind's have.
	options.EnsurePathExistsOnAdd = true
	options.AccumulatedCopySizeLimit = int64(maxSize.Bytes)
	return o.list.ApplyWithOptions(document, options)
}

// Apply returns the patched document, or a [limit.Error] if copies have made it too large.
func (o Operations) Apply(target Object) (Object, error) {
	const remedy = "copy and move less"
	data, err := json.Marshal(target)
	if err != nil {
		return nil, err
	}
	data, err = o.applyTo(data)
	if _, tooMuch := errors.AsType[*jsonpatch.AccumulatedCopySizeError](err); tooMuch {
		return nil, limit.ExceededBytes(maxSize.Bytes, "of copies", remedy)
	}
	var patched Object
	if err == nil {
		patched, err = decode[Object](data)
	}
	if err != nil && strings.Contains(err.Error(), "exceeded max depth") {
		return nil, limit.ErrDepth
	}
	if err == nil && patched == nil {
		err = errors.New("the patch replaces the whole document with null")
	}
	if err != nil || o.copies() == 0 {
		return patched, err
	}
	// A document that was past a limit before is not this patch's doing.
	before := limit.OfJSON(target)
	most := limit.Size{
		Bytes: max(maxSize.Bytes, before.Bytes), Values: max(maxSize.Values, before.Values),
		Depth: max(maxSize.Depth, before.Depth), Name: max(maxSize.Name, before.Name),
	}
	return patched, limit.OfJSON(patched).Check(most, "in the document after its copies", remedy)
}
