package config

import (
	"encoding/json"
	"reflect"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// plainNumber leaves out those that would lose their spelling, such as the mode 0644 and the version 1.30.
var plainNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d*[1-9])?$`)

// decodeDocument stores a mapping as JSON, which is YAML too, and is the same however the file was laid out.
func (d *decoder) decodeDocument(n *yaml.Node, into reflect.Value, field string) {
	text, err := json.Marshal(d.freeForm(n, field))
	into.SetString(string(text))
	if err != nil {
		d.addAt(n.Line, field, "%v", err)
	}
}

func (d *decoder) freeForm(n *yaml.Node, field string) any {
	n = resolve(n)
	if n == nil {
		return nil
	}
	switch tag := n.ShortTag(); {
	case n.Kind == yaml.MappingNode:
		object := map[string]any{}
		for _, e := range d.entries(n, field) {
			d.origin.fields[join(field, e.key.Value)] = position{line: e.key.Line}
			object[e.key.Value] = d.freeForm(e.value, join(field, e.key.Value))
		}
		return object
	case n.Kind == yaml.SequenceNode:
		list := []any{}
		for _, item := range n.Content {
			list = append(list, d.freeForm(item, field+"[]"))
		}
		return list
	case tag == "!!bool":
		return booleans[strings.ToLower(n.Value)]
	case (tag == "!!int" || tag == "!!float") && plainNumber.MatchString(n.Value):
		return json.Number(n.Value)
	}
	return n.Value
}
