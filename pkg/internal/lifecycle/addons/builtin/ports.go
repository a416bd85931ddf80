package builtin

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

const ingressService = "kube-system/traefik"

// IngressPort is one port of the ingress's Service.
type IngressPort struct {
	Scheme string
	// NodePort is fixed, so that it stays the same when a reset creates the Service again.
	Port, NodePort int32
}

// IngressPorts are those for HTTP and for HTTPS.
var IngressPorts = [2]IngressPort{{"http", 80, 30080}, {"https", 443, 30443}}

// NodePortURLs are those of an ingress that is not forwarded, by way of one node.
func NodePortURLs(address netip.Addr) (urls []string) {
	for _, port := range IngressPorts {
		urls = append(urls, fmt.Sprintf("%s://%s", port.Scheme, netip.AddrPortFrom(address, uint16(port.NodePort))))
	}
	return urls
}

// ForwardIngress gives each of the ingress's ports a free port of the host's loopback, unless it has one.
// It returns their URLs.
func ForwardIngress(
	ctx context.Context, proxies provider.ServiceProxyProvider, token provider.ServiceAccountToken,
) (urls []string, err error) {
	all, err := proxies.Forwards(ctx)
	if err != nil {
		return nil, err
	}
	for _, port := range IngressPorts {
		forward, err := ensureForward(ctx, proxies, token, all, port.Port)
		if err != nil {
			return nil, err
		}
		urls = append(urls, fmt.Sprintf("%s://localhost:%d", port.Scheme, forward.HostPort))
	}
	return urls, nil
}

func ensureForward(
	ctx context.Context, proxies provider.ServiceProxyProvider, token provider.ServiceAccountToken,
	all []provider.Forwarder, port int32,
) (provider.Forward, error) {
	i := slices.IndexFunc(all, func(f provider.Forwarder) bool { return f.Service == ingressService && f.Port == port })
	switch {
	case i < 0:
		return proxies.AddForward(ctx, provider.Forward{Protocol: config.TCP, Service: ingressService, Port: port}, token)
	case all[i].Running:
		return all[i].Forward, nil
	}
	// One that a killed run left may lack its files.
	if err := all[i].Destroy(ctx); err != nil {
		return provider.Forward{}, err
	}
	return proxies.AddForward(ctx, all[i].Forward, token)
}

// CloseIngress removes every forward to the ingress.
func CloseIngress(ctx context.Context, proxies provider.ServiceProxyProvider) error {
	all, err := proxies.Forwards(ctx)
	for _, f := range all {
		if err == nil && f.Service == ingressService {
			err = f.Destroy(ctx)
		}
	}
	return err
}
