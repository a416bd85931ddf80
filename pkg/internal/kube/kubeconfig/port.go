package kubeconfig

import (
	"context"
	"errors"
	"net/url"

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
	server, ca := current.server(name)
	stale := func(d *document) *yaml.Node {
		old, oldCA := d.server(name)
		if old == nil || oldCA != ca || old.Value == server.Value || hostOf(old.Value) != hostOf(server.Value) {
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
		err = errors.Join(err, update(ctx, path, func(d *document) {
			if old := stale(d); old != nil {
				old.SetString(server.Value)
				d.changed = true
			}
		}))
	}
	return err
}

// server is nil if there is no such cluster.
func (d *document) server(name string) (server *yaml.Node, ca string) {
	entry := d.entry("clusters", name)
	if entry == nil {
		return nil, ""
	}
	cluster := lookup(entry, "cluster")
	if data := lookup(cluster, "certificate-authority-data"); data != nil {
		ca = data.Value
	}
	return lookup(cluster, "server"), ca
}

func hostOf(server string) string {
	parsed, err := url.Parse(server)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}
