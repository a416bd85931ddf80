package kubeconfig

import (
	"context"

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
	entries := map[string]*yaml.Node{}
	var current string
	err = update(ctx, path, func(d *document) {
		for _, section := range sections {
			entries[section] = d.entry(section, name)
		}
		current = d.current()
		d.merge(addition)
	})
	return func(ctx context.Context) error {
		if !mentions(path, name) {
			return nil
		}
		return update(ctx, path, func(d *document) {
			if server, _ := d.server(name); server != nil && server.Value == temporary.Value {
				d.restore(name, entries, current)
			}
		})
	}, err
}
