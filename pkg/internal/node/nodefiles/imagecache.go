package nodefiles

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/cabundle"
	"github.com/kindlike/kindlike/pkg/internal/node/imagecache"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// cacheMirror writes the first mirror of a hosts.toml. containerd goes on to the others whenever that one fails.
type cacheMirror struct {
	cluster *config.Cluster
	trusted cabundle.Bundle
}

// defaults is for every registry that has no file of its own.
func (m cacheMirror) defaults(dir string) []tarstream.File {
	if !m.cluster.ImageCache {
		return nil
	}
	return []tarstream.File{{Path: path.Join(dir, "_default", "hosts.toml"), Mode: 0o644, Data: m.table(nil, nil)}}
}

// of has the cache go where the node would. The local registry, which the config does not list, is near enough.
func (m cacheMirror) of(registry config.Registry, caPEM []byte) []byte {
	listed := slices.ContainsFunc(m.cluster.Registries, func(r config.Registry) bool { return r.Name == registry.Name })
	if !m.cluster.ImageCache || !listed {
		return nil
	}
	return m.table(append(slices.Clone(registry.Mirrors), serverOf(registry)), caPEM)
}

func (m cacheMirror) table(upstreams []string, caPEM []byte) []byte {
	var cas []string
	for _, ca := range m.trusted {
		cas = append(cas, base64.StdEncoding.EncodeToString(ca.Raw))
	}
	for block, rest := pem.Decode(caPEM); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			cas = append(cas, base64.StdEncoding.EncodeToString(block.Bytes))
		}
	}
	// The dial timeout is for a cache that is paused or cut off. containerd reads it from version 2.1.
	const table = "\n[host.%[1]s]\ncapabilities = [\"pull\", \"resolve\"]\ndial_timeout = \"3s\"\n\n[host.%[1]s.header]\n"
	text := fmt.Appendf(nil, table, quote("http://"+imagecache.Address()))
	if len(upstreams) > 0 {
		var quoted [][]byte
		for _, each := range upstreams {
			quoted = append(quoted, quote(each))
		}
		text = fmt.Appendf(text, "%s = [%s]\n", protocol.UpstreamHeader, bytes.Join(quoted, []byte(", ")))
	}
	if len(cas) > 0 {
		text = fmt.Appendf(text, "%s = %s\n", protocol.CAHeader, quote(strings.Join(cas, ",")))
	}
	return text
}
