package engine

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/system"

	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/secret"
)

var (
	// desktopService matches the proxies that Docker Desktop always reports, which only its VM can reach.
	desktopService = regexp.MustCompile(`(^|//|@)(http|hubproxy)\.docker\.internal\b`)
	// usersMachine matches what containers call the machine that kindlike runs on.
	usersMachine = regexp.MustCompile(`(^|//|@)host\.(docker|containers|lima)\.internal\b`)
	loopback     = regexp.MustCompile(`(^|//|@)(localhost|127\.[\d.]+|\[::1\])(:\d+)?(/|$)`)
)

// maskedLogin is what Docker reports in place of a proxy's user and password.
const maskedLogin = "xxxxx:xxxxx@"

// Route returns the proxies and mirrors of an engine that kindlike can use too.
// With a nil engine, it has only the docker command's own settings.
func Route(ctx context.Context, e *Engine) download.Route {
	host, info := "", system.Info{}
	if e != nil {
		host = e.Host
		info, _ = e.Info(ctx) // A broken engine shows in the next request.
	}
	fromHere := func(address string) string {
		if desktopService.MatchString(address) {
			return ""
		}
		// Without the password the proxy says that it wants one. A wrong one could lock an account.
		address = strings.Replace(address, maskedLogin, "", 1)
		if e != nil && !e.Local() && loopback.MatchString(address) {
			return ""
		}
		return usersMachine.ReplaceAllString(address, "${1}127.0.0.1")
	}
	route := download.Route{Proxies: knownProxies(host, info, fromHere)}
	if info.RegistryConfig != nil {
		for _, mirror := range info.RegistryConfig.Mirrors {
			if reachable := fromHere(mirror); reachable != "" {
				route.HubMirrors = append(route.HubMirrors, reachable)
			}
		}
	}
	return route
}

// ProxiesOnHostNetwork returns those of the engine's proxies that a container on the host's network can use.
func (e *Engine) ProxiesOnHostNetwork(ctx context.Context) []download.Proxy {
	info, _ := e.Info(ctx) // A broken engine shows in the next request.
	return knownProxies(e.Host, info, func(address string) string {
		// Docker Desktop sends its containers' traffic through its proxy by itself.
		if address == "" || desktopService.MatchString(address) || strings.Contains(address, maskedLogin) {
			return ""
		}
		if !e.InVM(info) {
			address = usersMachine.ReplaceAllString(address, "${1}127.0.0.1")
		}
		// Docker does without a scheme, and apt does not.
		if !strings.Contains(address, "://") {
			return "http://" + address
		}
		return address
	})
}

// knownProxies returns the docker command's proxy for containers, and then the daemon's own. adapt drops a URL with "".
func knownProxies(host string, info system.Info, adapt func(string) string) []download.Proxy {
	daemons := download.Proxy{HTTP: secret.New(info.HTTPProxy), HTTPS: secret.New(info.HTTPSProxy), Except: info.NoProxy}
	proxies := []download.Proxy{ConfiguredProxy(host).Map(adapt), daemons.Map(adapt)}
	return slices.DeleteFunc(proxies, func(p download.Proxy) bool { return !p.Named() })
}

// ConfiguredProxy returns the proxy that ~/.docker/config.json has for the containers of an engine.
func ConfiguredProxy(host string) download.Proxy {
	proxies := dockerConfig().Proxies
	stored := cmp.Or(proxies[host], proxies["default"])
	return download.Proxy{HTTP: secret.New(stored.HTTPProxy), HTTPS: secret.New(stored.HTTPSProxy), Except: stored.NoProxy}
}
