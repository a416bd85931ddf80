package download

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// Proxy is a set of HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
type Proxy struct {
	HTTP, HTTPS secret.Value
	Except      string
}

// EnvironmentProxy returns what the variables say.
func EnvironmentProxy() Proxy {
	set := httpproxy.FromEnvironment()
	return Proxy{HTTP: secret.New(set.HTTPProxy), HTTPS: secret.New(set.HTTPSProxy), Except: set.NoProxy}
}

// Named reports whether there is a proxy.
func (p Proxy) Named() bool { return !p.HTTP.Empty() || !p.HTTPS.Empty() }

// Map returns the proxy with both of its URLs changed.
func (p Proxy) Map(change func(url string) string) Proxy {
	return Proxy{HTTP: secret.New(change(p.HTTP.Reveal())), HTTPS: secret.New(change(p.HTTPS.Reveal())), Except: p.Except}
}

// pick returns nil for a target that is reached directly.
func (p Proxy) pick(target *url.URL) (*url.URL, error) {
	set := httpproxy.Config{HTTPProxy: p.HTTP.Reveal(), HTTPSProxy: p.HTTPS.Reveal(), NoProxy: p.Except}
	return set.ProxyFunc()(target)
}

// Route is what the container engine knows about reaching the internet.
type Route struct {
	// Proxies are used if the variables name none. They were set for other programs, so one that fails is skipped.
	Proxies []Proxy
	// HubMirrors are the URLs of Docker Hub's mirrors.
	HubMirrors []string
}

// network is the connections and the route that the downloads of one command share.
type network struct {
	base  *http.Transport
	route func() Route
	// trusting, if set, is base with more CAs.
	trusting atomic.Pointer[http.Transport]
	// These are the indexes of the proxies that last led to a server.
	workingHTTP, workingHTTPS atomic.Int32
}

type networkKey struct{}

// WithRoute returns a context whose downloads follow a route. find is called at most once, when the route is needed.
// base makes the connections, and may be nil. done closes them.
func WithRoute(ctx context.Context, base *http.Transport, find func() Route) (_ context.Context, done func()) {
	n := newNetwork(base, find)
	return context.WithValue(ctx, networkKey{}, n), n.hangUp
}

func newNetwork(base *http.Transport, find func() Route) *network {
	if base == nil {
		base = &http.Transport{ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute, TLSHandshakeTimeout: connectTimeout}
	}
	base = base.Clone()
	base.Proxy, base.OnProxyConnectResponse = chosenProxy, checkTunnel
	// Without pings, the try after a stall would go down the same dead connection.
	base.HTTP2 = &http.HTTP2Config{SendPingTimeout: stallTimeout / 3, PingTimeout: stallTimeout / 2}
	return &network{base: base, route: sync.OnceValue(find)}
}

func networkOf(ctx context.Context) *network {
	if n, ok := ctx.Value(networkKey{}).(*network); ok {
		return n
	}
	n := newNetwork(nil, func() Route { return Route{} })
	n.base.DisableKeepAlives = true
	return n
}

// HubMirrors returns those of the context's route.
func HubMirrors(ctx context.Context) []string { return networkOf(ctx).route().HubMirrors }

// proxies returns the proxies to try for a target, in order. An empty one stands for a direct connection.
func (n *network) proxies(target *url.URL) []Proxy {
	users := EnvironmentProxy()
	// The engine is not asked about a target that no proxy would be used for, such as one on loopback.
	anyProxy := users.Map(func(string) string { return "proxy" })
	if picked, _ := anyProxy.pick(target); users.Named() || picked == nil {
		return []Proxy{users}
	}
	// A proxy would see all of a plain request, and its error for a host that it cannot reach looks like the host's own.
	if target.Scheme == "http" {
		return slices.Concat([]Proxy{{}}, n.route().Proxies)
	}
	return slices.Concat(n.route().Proxies, []Proxy{{}})
}
