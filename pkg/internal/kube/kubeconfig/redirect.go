package kubeconfig

import (
	"context"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Redirect is Merge for a server that will go away. undo puts the cluster's entries back as they were,
// unless the file has been pointed elsewhere since.
func Redirect(ctx context.Context, path string, config []byte) (undo func(context.Context) error, err error) {
	addition, err := parseDocument(config)
	if err != nil {
		return nil, err
	}
	name := addition.current()
	temporary, _ := addition.server(name)
	entries, current := map[string]*yaml.Node{}, ""
	err = update(ctx, path, func(d *document) {
		for _, section := range sections {
			list := d.list(section).Content
			if i := slices.IndexFunc(list, named(name)); i >= 0 {
				entries[section] = list[i]
			}
		}
		current = d.current()
		d.merge(addition)
	})
	return func(ctx context.Context) error {
		if !mentions(path, name) {
			return nil
		}
		return explain(path, update(ctx, path, func(d *document) {
			if server, _ := d.server(name); server != nil && server.Value == temporary.Value {
				d.putBack(name, entries, current)
			}
		}))
	}, explain(path, err)
}

// putBack replaces a cluster's entries with those given by section, and removes the others.
func (d *document) putBack(name string, entries map[string]*yaml.Node, current string) {
	for _, section := range sections {
		list := d.list(section)
		i := slices.IndexFunc(list.Content, named(name))
		switch {
		case i < 0:
		case entries[section] == nil:
			list.Content = slices.Delete(list.Content, i, i+1)
		default:
			list.Content[i] = entries[section]
		}
	}
	if d.current() == name {
		d.setCurrent(current)
	}
	d.changed = true
}
