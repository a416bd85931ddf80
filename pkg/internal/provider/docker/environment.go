package docker

import (
	"cmp"
	"os"
	"slices"
	"strings"

	dockerconfig "github.com/docker/cli/cli/config"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

const snapshotterVariable = "KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER"

// nodeEnvironment is what the boot of a node, ours or kind's, is told. A node that joins
// later inherits from a sibling what the user's environment does not set.
func (b *batch) nodeEnvironment(shared sharedNetwork, sibling []string) (env []string) {
	inherited := map[string]string{}
	for _, setting := range sibling {
		name, value, _ := strings.Cut(setting, "=")
		inherited[name] = value
	}
	if search := b.Config.Networking.DNSSearch; search != nil {
		env = append(env, "KIND_DNS_SEARCH="+strings.Join(search, " "))
	}
	if snapshotter := cmp.Or(os.Getenv(snapshotterVariable), inherited[snapshotterVariable]); snapshotter != "" {
		env = append(env, snapshotterVariable+"="+snapshotter)
	}
	proxy := usersProxy(b.provider.Engine.Host)
	if proxy.http == "" && proxy.https == "" {
		proxy = proxySettings{inherited["HTTP_PROXY"], inherited["HTTPS_PROXY"], cmp.Or(inherited["NO_PROXY"], proxy.except)}
	}
	if proxy == (proxySettings{}) {
		return env
	}
	for name, value := range map[string]string{"HTTP_PROXY": proxy.http, "HTTPS_PROXY": proxy.https, "NO_PROXY": b.noProxy(proxy.except, shared)} {
		if value != "" {
			env = append(env, name+"="+value, strings.ToLower(name)+"="+value)
		}
	}
	slices.Sort(env)
	return env
}

type proxySettings struct{ http, https, except string }

// Proxies returns the URLs of those that new nodes would be given.
func (p *Provider) Proxies() []string {
	proxy := usersProxy(p.Engine.Host)
	return slices.DeleteFunc(slices.Compact([]string{proxy.http, proxy.https}), func(url string) bool { return url == "" })
}

// usersProxy takes the variables, or if they name no proxy, the docker command's settings for this engine.
func usersProxy(engineHost string) proxySettings {
	variable := func(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToLower(name))) }
	proxy := proxySettings{variable("HTTP_PROXY"), variable("HTTPS_PROXY"), variable("NO_PROXY")}
	file, err := dockerconfig.Load(dockerconfig.Dir())
	if proxy.http != "" || proxy.https != "" || err != nil {
		return proxy
	}
	stored := cmp.Or(file.Proxies[engineHost], file.Proxies["default"])
	return proxySettings{stored.HTTPProxy, stored.HTTPSProxy, cmp.Or(proxy.except, stored.NoProxy)}
}

// noProxy adds all that is inside the cluster to the user's exceptions.
func (b *batch) noProxy(users string, shared sharedNetwork) string {
	direct := []string{"localhost", "127.0.0.1", "::1", shared.subnet.String()}
	if shared.ipv6Subnet.IsValid() {
		direct = append(direct, shared.ipv6Subnet.String())
	}
	for _, subnet := range b.Subnets {
		direct = append(direct, subnet.String())
	}
	for _, each := range b.Config.Nodes {
		direct = append(direct, each.Name)
	}
	if port := localregistry.Port(b.Config.RegistryPort); port != 0 {
		direct = append(direct, port.Name())
	}
	direct = append(direct, FrontName(b.Config.Name), "host.kindlike.internal", ".svc", ".svc.cluster", ".svc.cluster.local")
	listed := strings.Split(users, ",")
	direct = slices.DeleteFunc(direct, func(entry string) bool { return slices.Contains(listed, entry) })
	return strings.Trim(users+","+strings.Join(direct, ","), ",")
}

// envFiles hand a node's own variables to its services, whichever image it has.
func envFiles(wanted config.Node) []tarstream.File {
	files := nodefiles.Env(wanted)
	for _, service := range []string{"containerd", "kubelet"} {
		if len(files) > 0 {
			files = append(files, tarstream.File{
				Path: "/etc/systemd/system/" + service + ".service.d/90-kindlike-env.conf", Mode: 0o644, Data: []byte("[Service]\nEnvironmentFile=" + nodefiles.EnvPath + "\n"),
			})
		}
	}
	return files
}
