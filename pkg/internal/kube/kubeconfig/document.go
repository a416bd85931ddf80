package kubeconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/client-go/tools/clientcmd"
	kubeyaml "sigs.k8s.io/yaml"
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
		return nil, fmt.Errorf("it is not a valid kubeconfig: %w", err)
	}
	return d, nil
}

func (d *document) decode(data []byte) error {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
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
			return errors.New("it holds more than one YAML document")
		}
		d.noteComments(&further)
	}
	if isEmpty(&d.file) {
		// What is there can only be comments and document markers.
		return yaml.Unmarshal(append(comments(data), "apiVersion: v1\nkind: Config\n"...), &d.file)
	}
	if d.root().Kind != yaml.MappingNode {
		return errors.New("it is not a set of fields")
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

func isEmpty(file *yaml.Node) bool { return len(file.Content) == 0 || isNull(file.Content[0]) }

func comments(data []byte) (kept []byte) {
	for line := range bytes.Lines(data) {
		if line = bytes.TrimSpace(line); bytes.HasPrefix(line, []byte("#")) {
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

func (d *document) merge(addition *document) {
	name := addition.current()
	for _, section := range sections {
		list, entry := d.list(section), addition.list(section).Content[0]
		if len(list.Content) == 0 {
			list.Style = 0
		}
		if i := slices.IndexFunc(list.Content, named(name)); i >= 0 {
			list.Content[i] = entry
		} else {
			list.Content = append(list.Content, entry)
		}
	}
	d.setCurrent(name)
	d.changed = true
}

func (d *document) remove(name string) {
	for _, section := range sections {
		if list := d.list(section); slices.ContainsFunc(list.Content, named(name)) {
			list.Content = slices.DeleteFunc(list.Content, named(name))
			d.changed = true
		}
	}
	if d.current() == name {
		d.setCurrent("")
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
