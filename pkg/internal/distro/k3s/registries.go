package k3s

import (
	"net/url"
	"path"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
)

// registries is registries.yaml. It needs no credentials: the kubelet has them, and sends them with each pull.
type registries struct {
	Mirrors map[string]mirror `json:"mirrors,omitempty"`
	// Configs are by the host that is contacted.
	Configs map[string]hostConfig `json:"configs,omitempty"`
}

type mirror struct {
	Endpoints []string `json:"endpoint"`
}

type hostConfig struct {
	TLS tlsConfig `json:"tls"`
}

type tlsConfig struct {
	CAFile string `json:"ca_file"`
}

func registriesOf(desired []config.Registry) registries {
	all := registries{Mirrors: map[string]mirror{}, Configs: map[string]hostConfig{}}
	for _, registry := range desired {
		endpoints, hosts := append([]string{}, registry.Mirrors...), []string{registry.Name}
		for _, endpoint := range endpoints {
			if parsed, err := url.Parse(endpoint); err == nil {
				hosts = append(hosts, parsed.Host)
			}
		}
		if registry.PlainHTTP {
			endpoints = append(endpoints, "http://"+registry.Name)
		}
		if len(endpoints) > 0 {
			all.Mirrors[registry.Name] = mirror{endpoints}
		}
		if registry.CAFile == "" {
			continue
		}
		for _, host := range hosts {
			all.Configs[host] = hostConfig{tlsConfig{CAFile: path.Join(nodefiles.RegistryDir, registry.Name, "ca.crt")}}
		}
	}
	return all
}
