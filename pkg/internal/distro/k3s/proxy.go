package k3s

import (
	"context"
	"maps"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

const proxyPath = configDir + "/proxy.env"

// proxyFile keeps a proxy's credentials from k3s itself, whose Helm controller would copy them into the specs of
// its Jobs. k3s hands variables with the prefix CONTAINERD_ to its embedded containerd alone.
func proxyFile(ctx context.Context, member distro.Member) ([]tarstream.File, error) {
	given, err := nodefiles.ReadVariables(ctx, member, nodefiles.ProxyPath)
	if err != nil {
		return nil, err
	}
	maps.Copy(given, nodefiles.EnvOf(member.Desired))
	overrides := nodefiles.Variables{}
	for name, proxy := range given.WithCredentials() {
		const prefix = "CONTAINERD_"
		if strings.HasPrefix(name, prefix) {
			continue
		}
		public, _ := secret.SplitURL(proxy.Reveal())
		overrides[name] = secret.New(public)
		if _, chosen := given[prefix+name]; !chosen {
			overrides[prefix+name] = proxy
		}
	}
	return overrides.File(proxyPath), nil
}
