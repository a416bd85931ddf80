package kubeconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/tools/clientcmd"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/internal/input/bom"
	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

// document is a kubeconfig as YAML. Going through client-go's types would lose the
// user's comments, and any field that this version does not know.
type document struct {
	file    yaml.Node
	changed bool
	// comments are those that the file had, and shadowed its fields that a later one of the same key overrules.
	// encode puts at the end those that have no place left.
	comments []string
	shadowed []*yaml.Node
}

var sections = []string{"clusters", "contexts", "users"}

const currentContext = "current-context"

// parseDocument returns a document that has every section, in a form that all clients read.
func parseDocument(data []byte) (*document, error) {
	d := &document{}
	err := d.decode(data)
	if err == nil {
		err = d.complete()
	}
	if err == nil {
		_, err = d.encode()
	}
	if err != nil {
		return nil, fmt.Errorf("the file is not a valid kubeconfig: %w", err)
	}
	return d, nil
}

func (d *document) decode(data []byte) error {
	data, err := bom.Decode(data)
	if err != nil {
		return err
	}
	// This refuses aliases that contain themselves, or multiply beyond reason.
	if _, err := kubeyaml.YAMLToJSON(data); err != nil {
		return err
	}
	stream := yaml.NewDecoder(bytes.NewReader(data))
	if err := stream.Decode(&d.file); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for {
		var further yaml.Node
		if err := stream.Decode(&further); errors.Is(err, io.EOF) {
			break
		} else if err != nil || !isEmpty(&further) {
			return errors.New("the file holds more than one YAML document")
		}
		d.noteComments(&further)
	}
	if isEmpty(&d.file) {
		// What is there can only be comments and document markers.
		return yaml.Unmarshal(append(comments(data), "apiVersion: v1\nkind: Config\n"...), &d.file)
	}
	if d.root().Kind != yaml.MappingNode {
		return errors.New("the document is not a set of fields")
	}
	d.noteComments(&d.file)
	d.file.Content[0] = d.plain(d.root())
	walk(d.root(), spellValues)
	if d.root().Style&yaml.FlowStyle != 0 {
		// JSON with YAML entries added would be neither. kubectl turns it into YAML too.
		walk(d.root(), func(n *yaml.Node) { n.Style &^= yaml.FlowStyle })
	}
	return nil
}

func isEmpty(file *yaml.Node) bool { return len(file.Content) == 0 || limit.IsNull(file.Content[0]) }

func comments(data []byte) (kept []byte) {
	for line := range bytes.Lines(data) {
		line = bytes.TrimSpace(line)
		if bytes.HasPrefix(line, []byte("#")) {
			kept = append(append(kept, line...), '\n')
		}
	}
	return kept
}

func (d *document) noteComments(file *yaml.Node) {
	walk(file, func(n *yaml.Node) {
		for line := range strings.Lines(n.HeadComment + "\n" + n.LineComment + "\n" + n.FootComment) {
			d.comments = append(d.comments, strings.TrimSpace(line))
		}
	})
}

func (d *document) root() *yaml.Node { return d.file.Content[0] }

func lookup(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

func (d *document) list(section string) *yaml.Node { return lookup(d.root(), section) }

func (d *document) current() string {
	if value := lookup(d.root(), currentContext); value != nil {
		return value.Value
	}
	return ""
}

// setCurrent leaves the field out for "". In the Python and Rust clients, an empty one overrules that of another file.
func (d *document) setCurrent(name string) {
	value := ensure(d.root(), currentContext, yaml.ScalarNode)
	switch {
	case name == "" && value.Kind == yaml.ScalarNode:
		value.Tag = "!!null"
		dropNulls(d.root())
	case name != value.Value:
		value.SetString(name)
		value.Style = 0
	}
}

func named(name string) func(*yaml.Node) bool {
	return func(entry *yaml.Node) bool {
		value := lookup(entry, "name")
		return value != nil && value.Value == name
	}
}

// entry is nil if the section has none with the name.
func (d *document) entry(section, name string) *yaml.Node {
	list := d.list(section).Content
	if i := slices.IndexFunc(list, named(name)); i >= 0 {
		return list[i]
	}
	return nil
}

// setEntry replaces or adds the entry with a name. A nil entry removes one that exists.
func (d *document) setEntry(section, name string, entry *yaml.Node) {
	list := d.list(section)
	switch i := slices.IndexFunc(list.Content, named(name)); {
	case entry == nil:
		list.Content = slices.Delete(list.Content, i, i+1)
	case i >= 0:
		list.Content[i] = entry
	default:
		if len(list.Content) == 0 {
			list.Style = 0
		}
		list.Content = append(list.Content, entry)
	}
	d.changed = true
}

func (d *document) merge(addition *document) {
	name := addition.current()
	for _, section := range sections {
		d.setEntry(section, name, addition.list(section).Content[0])
	}
	d.setCurrent(name)
}

func (d *document) remove(name string) { d.restore(name, nil, "") }

// restore gives a cluster's entries the values in saved, by section, and removes the others.
// If the cluster's context is current, previous takes its place.
func (d *document) restore(name string, saved map[string]*yaml.Node, previous string) {
	for _, section := range sections {
		if d.entry(section, name) != nil {
			d.setEntry(section, name, saved[section])
		}
	}
	if d.current() == name {
		d.setCurrent(previous)
		d.changed = true
	}
}

// placeLineComments moves a comment to where the encoder needs it once a list has been filled or emptied.
func placeLineComments(n *yaml.Node) {
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		comment := strings.TrimSpace(key.LineComment + " " + value.LineComment)
		key.LineComment, value.LineComment = "", comment
		if len(value.Content) > 0 && value.Style&yaml.FlowStyle == 0 {
			key.LineComment, value.LineComment = comment, ""
		}
	}
}

func format(n *yaml.Node) ([]byte, error) {
	walk(n, placeLineComments)
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(n), encoder.Close())
	return text.Bytes(), err
}

func (d *document) encode() ([]byte, error) {
	text, err := format(&d.file)
	if err != nil {
		return nil, err
	}
	for _, field := range d.shadowed {
		shadowed, err := format(field)
		if err != nil {
			return nil, err
		}
		text = append(text, "# Overruled by a later field with the same key:\n"...)
		for line := range bytes.Lines(shadowed) {
			text = append(append(text, "# "...), line...)
		}
	}
	for _, comment := range d.comments {
		if !bytes.Contains(text, []byte(comment)) {
			text = append(text, comment+"\n"...)
		}
	}
	if _, err := clientcmd.Load(text); err != nil {
		return nil, err
	}
	return text, nil
}
