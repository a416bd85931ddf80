package kubeconfig

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

// This file rewrites what client-go reads and other clients refuse or misread. To kubectl, the file means the same.

// plain returns a copy of n without aliases, merge keys, repeated keys and tags. The Rust and fabric8 clients do not
// follow merge keys, they and the JavaScript client refuse a repeated key, and an edit would show through an alias.
func (d *document) plain(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		copied := d.plain(n.Alias)
		walk(copied, func(n *yaml.Node) { n.HeadComment, n.LineComment, n.FootComment = "", "", "" })
		return copied
	}
	copied := *n
	copied.Anchor, copied.Content = "", nil
	for _, child := range n.Content {
		copied.Content = append(copied.Content, d.plain(child))
	}
	if copied.Style&yaml.TaggedStyle != 0 {
		untag(&copied)
	}
	if copied.Kind == yaml.MappingNode {
		copied.Content = d.distinctPairs(copied.Content)
	}
	return &copied
}

func untag(n *yaml.Node) {
	n.Style &^= yaml.TaggedStyle
	var value any
	if n.Kind != yaml.ScalarNode || n.Decode(&value) != nil {
		n.Tag = ""
	} else if text, isText := value.(string); isText {
		n.SetString(text)
		n.Style = yaml.DoubleQuotedStyle
	}
}

// distinctPairs keeps the last value of each key, as client-go does, even if it comes from a merge key.
func (d *document) distinctPairs(pairs []*yaml.Node) (distinct []*yaml.Node) {
	places, written := map[string]int{}, map[*yaml.Node]bool{}
	set := func(key, value *yaml.Node) {
		i, repeated := places[key.Value]
		if !repeated {
			places[key.Value] = len(distinct)
			distinct = append(distinct, key, value)
			return
		}
		if written[distinct[i]] && !same(distinct[i+1], value) {
			d.shadowed = append(d.shadowed, &yaml.Node{Kind: yaml.MappingNode, Content: slices.Clone(distinct[i : i+2])})
		}
		distinct[i], distinct[i+1] = key, value
	}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[0].ShortTag() != "!!merge" {
			written[pair[0]] = true
			set(pair[0], pair[1])
			continue
		}
		sources := pair[1:]
		if pair[1].Kind == yaml.SequenceNode {
			sources = pair[1].Content
		}
		for _, source := range slices.Backward(sources) {
			for merged := range slices.Chunk(source.Content, 2) {
				set(merged[0], merged[1])
			}
		}
	}
	return distinct
}

func same(a, b *yaml.Node) bool {
	var first, second any
	return a.Decode(&first) == nil && b.Decode(&second) == nil && reflect.DeepEqual(first, second)
}

func walk(n *yaml.Node, visit func(*yaml.Node)) {
	visit(n)
	for _, child := range n.Content {
		walk(child, visit)
	}
}

// notTextInPython matches the unquoted base 60 numbers and signs of YAML 1.1, which client-go takes for text.
var notTextInPython = regexp.MustCompile(`^([-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?|=)$`)

// spellValues writes unquoted values so that parsers of YAML 1.1 and 1.2 agree on their type.
func spellValues(n *yaml.Node) {
	for i, value := range n.Content {
		isKey := n.Kind == yaml.MappingNode && i%2 == 0
		if isKey || value.Kind != yaml.ScalarNode || value.Style != 0 || limit.IsNull(value) {
			continue
		}
		var truth bool
		if value.Decode(&truth) == nil {
			value.Tag, value.Value = "!!bool", strconv.FormatBool(truth)
		} else if value.ShortTag() == "!!timestamp" || notTextInPython.MatchString(value.Value) {
			value.Tag, value.Style = "!!str", yaml.DoubleQuotedStyle
		}
	}
}

// dropNulls removes a mapping's fields that have no value. The Python and Java clients take such a field for set.
func dropNulls(mapping *yaml.Node) {
	var kept []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		if !limit.IsNull(pair[1]) {
			kept = append(kept, pair...)
		}
	}
	mapping.Content = kept
}

// ensure returns a mapping's field, which it makes an empty value of a kind if it is missing or null.
func ensure(mapping *yaml.Node, key string, kind yaml.Kind) *yaml.Node {
	value := lookup(mapping, key)
	if value == nil {
		value = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
		mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
	}
	if limit.IsNull(value) {
		value.Kind, value.Tag, value.Value = kind, "", ""
		if kind == yaml.ScalarNode {
			value.SetString("")
		}
	}
	return value
}

// complete adds the fields that client-go does without, and other clients require.
func (d *document) complete() error {
	for _, header := range [][2]string{{"apiVersion", "v1"}, {"kind", "Config"}} {
		if value := ensure(d.root(), header[0], yaml.ScalarNode); value.Value == "" {
			value.Value, value.Style = header[1], 0
		}
	}
	for _, section := range sections {
		list := ensure(d.root(), section, yaml.SequenceNode)
		if list.Kind == yaml.MappingNode && len(list.Content) == 0 {
			list.Kind, list.Tag = yaml.SequenceNode, ""
		}
		if err := completeEntries(section, list); err != nil {
			return err
		}
	}
	dropNulls(d.root())
	d.setCurrent(d.current())
	return nil
}

func completeEntries(section string, list *yaml.Node) error {
	if list.Kind != yaml.SequenceNode {
		return fmt.Errorf("line %d: %s is not a list", list.Line, section)
	}
	var kept []*yaml.Node
	byName := map[string]*yaml.Node{}
	for _, entry := range list.Content {
		if limit.IsNull(entry) || (entry.Kind == yaml.MappingNode && len(entry.Content) == 0) {
			continue
		}
		if entry.Kind != yaml.MappingNode {
			return fmt.Errorf("line %d: an entry of %s is not a set of fields", entry.Line, section)
		}
		name := ensure(entry, "name", yaml.ScalarNode).Value
		if body := ensure(entry, strings.TrimSuffix(section, "s"), yaml.MappingNode); body.Kind == yaml.MappingNode {
			if section == "contexts" {
				ensure(body, "cluster", yaml.ScalarNode)
			}
			dropNulls(body)
		}
		switch first := byName[name]; {
		case first == nil:
			byName[name] = entry
			kept = append(kept, entry)
		case !same(first, entry):
			// Clients disagree on which counts, and client-go's own message would print their keys.
			return fmt.Errorf("lines %d and %d: two different %s are named %q", first.Line, entry.Line, section, name)
		}
	}
	list.Content = kept
	return nil
}
