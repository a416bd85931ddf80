package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kindlike/kindlike/internal/suggest"
	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

// decoder fills Go values from YAML nodes. The YAML libraries stop at a line number;
// this one goes on, names the field, and remembers where each value was.
// It follows aliases without end, so it takes only a document that has been measured.
type decoder struct{ problems }

// resolve follows an alias. It returns nil where there is nothing to decode.
func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if limit.IsNull(n) {
		return nil
	}
	return n
}

func (d *decoder) decode(n *yaml.Node, into reflect.Value, field string) {
	n = resolve(n)
	if n == nil {
		return
	}
	d.origin.fields[field] = position{line: n.Line, text: n.Value}
	if into.Type() == reflect.TypeFor[Document]() && n.Kind == yaml.MappingNode {
		d.decodeDocument(n, into, field)
		return
	}
	switch into.Kind() {
	case reflect.Struct:
		if d.expect(n, yaml.MappingNode, field, "fields of the form 'name: value'") {
			d.decodeStruct(n, into, field)
		}
	case reflect.Slice:
		if d.expect(n, yaml.SequenceNode, field, "a list, with '- ' before each entry") {
			into.Set(reflect.MakeSlice(into.Type(), len(n.Content), len(n.Content)))
			for i, item := range n.Content {
				d.decode(item, into.Index(i), fmt.Sprintf("%s[%d]", field, i))
			}
		}
	case reflect.Map:
		if d.expect(n, yaml.MappingNode, field, "entries of the form 'key: value'") {
			d.decodeMap(n, into, field)
		}
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		d.decode(n, into.Elem(), field)
	default:
		if d.expect(n, yaml.ScalarNode, field, "a single value (start a patch or other long text with '|')") {
			d.decodeScalar(n, into, field)
		}
	}
}

func (d *decoder) expect(n *yaml.Node, kind yaml.Kind, field, description string) bool {
	if n.Kind != kind {
		d.addAt(n.Line, field, "expected %s", description)
	}
	return n.Kind == kind
}

func (d *decoder) decodeStruct(n *yaml.Node, into reflect.Value, parent string) {
	known := map[string]reflect.Value{}
	for declared, value := range into.Fields() {
		if name, _, _ := strings.Cut(declared.Tag.Get("json"), ","); name != "" {
			known[name] = value
		}
	}
	for _, e := range d.entries(n, parent) {
		field := join(parent, e.key.Value)
		if target, ok := known[e.key.Value]; ok {
			d.decode(e.value, target, field)
		} else if d.full() {
			d.more++ // Looking for the nearest name is slow.
		} else {
			nearest := suggest.Nearest(e.key.Value, slices.Sorted(maps.Keys(known)))[0]
			d.addAt(e.key.Line, field, "unknown field; the nearest valid one is %q", nearest)
		}
	}
}

// decodeMap keeps an entry whose value is null: for a label, that is the empty value.
func (d *decoder) decodeMap(n *yaml.Node, into reflect.Value, parent string) {
	into.Set(reflect.MakeMap(into.Type()))
	for _, e := range d.entries(n, parent) {
		value := reflect.New(into.Type().Elem()).Elem()
		d.origin.fields[join(parent, e.key.Value)] = position{line: e.key.Line}
		d.decode(e.value, value, join(parent, e.key.Value))
		into.SetMapIndex(reflect.ValueOf(e.key.Value), value)
	}
}

var booleans = map[string]bool{
	"true": true, "yes": true, "on": true, "y": true, "false": false, "no": false, "off": false, "n": false,
}

// decodeScalar goes by the text as written, so quotes do not matter, and "1.10" does not become a number.
func (d *decoder) decodeScalar(n *yaml.Node, into reflect.Value, field string) {
	switch into.Kind() {
	case reflect.Bool:
		value, ok := booleans[strings.ToLower(n.Value)]
		into.SetBool(value)
		if !ok {
			d.addAt(n.Line, field, "%q is neither true nor false", n.Value)
		}
	case reflect.Int32:
		value, err := strconv.ParseInt(n.Value, 10, 32)
		into.SetInt(value)
		if err != nil {
			d.addAt(n.Line, field, "%q is not a whole number of a sensible size", n.Value)
		}
	default:
		into.SetString(n.Value)
	}
}

type entry struct{ key, value *yaml.Node }

// entries lists a mapping with its merge keys expanded. Its own keys win, then earlier merges.
func (d *decoder) entries(mapping *yaml.Node, field string) []entry {
	var own, merged []entry
	firstLine := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := pair[0], pair[1]
		if key.ShortTag() == "!!merge" {
			merged = append(merged, d.mergedEntries(value, field)...)
		} else if line, seen := firstLine[key.Value]; seen {
			d.addAt(key.Line, join(field, key.Value), "is set twice, first on line %d; keep one", line)
		} else {
			firstLine[key.Value] = key.Line
			own = append(own, entry{key, value})
		}
	}
	for _, e := range merged {
		if _, seen := firstLine[e.key.Value]; !seen {
			firstLine[e.key.Value] = e.key.Line
			own = append(own, e)
		}
	}
	return own
}

func (d *decoder) mergedEntries(source *yaml.Node, field string) []entry {
	source = resolve(source)
	if source == nil {
		return nil
	}
	if source.Kind == yaml.SequenceNode {
		var all []entry
		for _, item := range source.Content {
			all = append(all, d.mergedEntries(item, field)...)
		}
		return all
	}
	if !d.expect(source, yaml.MappingNode, join(field, "<<"), "an alias of a mapping") {
		return nil
	}
	return d.entries(source, field)
}

func join(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}
