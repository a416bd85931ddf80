package kubeconfig

import (
	"context"
	"errors"
	"net/url"
	"slices"

	"go.yaml.in/yaml/v3"
)

// FollowPort gives a cluster's entry the port in config, in every file that kubectl would read.
// It changes nothing else, and leaves an entry alone that has another host or CA.
func FollowPort(ctx context.Context, config []byte) error {
	current, err := parseDocument(config)
	if err != nil {
		return err
	}
	name := current.current()
	server, authority := current.server(name)
	stale := func(d *document) *yaml.Node {
		old, oldAuthority := d.server(name)
		if old == nil || oldAuthority != authority || old.Value == server.Value || hostOf(old.Value) != hostOf(server.Value) {
			return nil
		}
		return old
	}
	paths, err := candidates("")
	for _, path := range paths {
		// A file that is right need not be writable.
		if !mentions(path, name) {
			continue
		}
		if d, unreadable := load(path); unreadable != nil || stale(d) == nil {
			continue
		}
		err = errors.Join(err, explain(path, update(ctx, path, func(d *document) {
			if old := stale(d); old != nil {
				old.SetString(server.Value)
				d.changed = true
			}
		})))
	}
	return err
}

// server is nil if there is no such cluster.
func (d *document) server(name string) (server *yaml.Node, authority string) {
	list := d.list("clusters")
	if !slices.ContainsFunc(list.Content, named(name)) {
		return nil, ""
	}
	cluster := lookup(list.Content[slices.IndexFunc(list.Content, named(name))], "cluster")
	if data := lookup(cluster, "certificate-authority-data"); data != nil {
		authority = data.Value
	}
	return lookup(cluster, "server"), authority
}

func hostOf(server string) string {
	parsed, err := url.Parse(server)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}
