package builtin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// memoryProxies takes 9000 and the target's port for a free one.
type memoryProxies struct {
	provider.ServiceProxyProvider
	all []provider.Forwarder
}

type forwardPower struct {
	provider.Power
	proxies  *memoryProxies
	hostPort int32
}

func (p forwardPower) Destroy(context.Context) error {
	p.proxies.all = slices.DeleteFunc(p.proxies.all, func(f provider.Forwarder) bool { return f.HostPort == p.hostPort })
	return nil
}

func (p *memoryProxies) Forwards(context.Context) ([]provider.Forwarder, error) {
	return slices.Clone(p.all), nil
}

func (p *memoryProxies) AddForward(
	_ context.Context, f provider.Forward, _ provider.ServiceAccountToken,
) (provider.Forward, error) {
	f.HostPort = cmp.Or(f.HostPort, 9000+f.Port)
	machine := provider.Machine{Running: true, Power: forwardPower{proxies: p, hostPort: f.HostPort}}
	p.all = append(p.all, provider.Forwarder{Forward: f, Machine: machine})
	return f, nil
}

func TestTheIngressKeepsItsHostPortsUntilItIsRemoved(t *testing.T) {
	var proxies memoryProxies
	var token provider.ServiceAccountToken
	for _, f := range []provider.Forward{
		{HostPort: 1, Service: ingressService, Port: 80}, {HostPort: 2, Service: "default/web", Port: 443},
	} {
		_, _ = proxies.AddForward(t.Context(), f, token)
	}
	proxies.all[0].Running = false
	for range 2 {
		urls, err := ForwardIngress(t.Context(), &proxies, token)
		stopped := slices.ContainsFunc(proxies.all, func(f provider.Forwarder) bool { return !f.Running })
		got := fmt.Sprint(urls, err, len(proxies.all), stopped)
		if got != "[http://localhost:1 https://localhost:9443] <nil> 3 false" {
			t.Errorf("got %s", got)
		}
	}
	noError(t, CloseIngress(t.Context(), &proxies))
	if len(proxies.all) != 1 || proxies.all[0].HostPort != 2 {
		t.Errorf("got %+v", proxies.all)
	}
}
