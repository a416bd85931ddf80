package container

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

const snapshotterVariable = "KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER"

// environment is what the boot of a node, ours or kind's, is told.
type environment struct {
	// public is the container's own, which "docker inspect" shows and kubeadm copies into pods.
	public []string
	// private has the proxies again, with their credentials, for the services that pull images.
	private nodefiles.Variables
}

// environmentOf returns a node's variables, with the proxies' credentials. Nodes of earlier versions have those in the container's own.
func environmentOf(ctx context.Context, sibling node.Node, own []string) (nodefiles.Variables, error) {
	private, err := nodefiles.ReadVariables(ctx, sibling, nodefiles.ProxyPath)
	variables := nodefiles.ParseEnviron(own)
	maps.Copy(variables, private)
	return variables, err
}

// nodeEnvironment has a node that joins later inherit from a sibling what the user's environment does not set.
func (b *batch) nodeEnvironment(shared sharedNetwork, inherited nodefiles.Variables) (env environment) {
	if search := b.Config.Networking.DNSSearch; search != nil {
		env.public = append(env.public, "KIND_DNS_SEARCH="+strings.Join(search, " "))
	}
	if snapshotter := cmp.Or(os.Getenv(snapshotterVariable), inherited[snapshotterVariable].Reveal()); snapshotter != "" {
		env.public = append(env.public, snapshotterVariable+"="+snapshotter)
	}
	proxy := usersProxy(b.provider.Engine.Host)
	if !proxy.named() {
		proxy = proxySettings{inherited["HTTP_PROXY"], inherited["HTTPS_PROXY"], cmp.Or(inherited["NO_PROXY"].Reveal(), proxy.except)}
	}
	if !proxy.named() && proxy.except == "" {
		return env
	}
	except := b.noProxy(proxy.except, shared)
	env.public = append(env.public, "NO_PROXY="+except, "no_proxy="+except)
	proxies := nodefiles.Variables{"HTTP_PROXY": proxy.http, "http_proxy": proxy.http, "HTTPS_PROXY": proxy.https, "https_proxy": proxy.https}
	for name, url := range proxies {
		if public, _ := secret.SplitURL(url.Reveal()); public != "" {
			env.public = append(env.public, name+"="+public)
		}
	}
	slices.Sort(env.public)
	env.private = proxies.WithCredentials()
	return env
}

type proxySettings struct {
	http, https secret.Value
	except      string
}

func (p proxySettings) named() bool { return !p.http.Empty() || !p.https.Empty() }

// Proxies returns the URLs of those that new nodes would be given.
func (p *Provider) Proxies() []secret.Value {
	proxy := usersProxy(p.Engine.Host)
	return slices.DeleteFunc([]secret.Value{proxy.http, proxy.https}, secret.Value.Empty)
}

// usersProxy takes the variables, or if they name no proxy, the docker command's settings for this engine.
func usersProxy(engineHost string) proxySettings {
	variable := func(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToLower(name))) }
	proxy := proxySettings{secret.New(variable("HTTP_PROXY")), secret.New(variable("HTTPS_PROXY")), variable("NO_PROXY")}
	if proxy.named() {
		return proxy
	}
	stored := engine.ConfiguredProxy(engineHost)
	return proxySettings{stored.HTTP, stored.HTTPS, cmp.Or(proxy.except, stored.Except)}
}

// noProxy adds all that is inside the cluster to the user's exceptions.
func (b *batch) noProxy(users string, shared sharedNetwork) string {
	direct := []string{"localhost", "127.0.0.1", "::1", shared.subnet.String()}
	if shared.ipv6Subnet.IsValid() {
		direct = append(direct, shared.ipv6Subnet.String())
	}
	for _, subnet := range b.Network.Subnets() {
		direct = append(direct, subnet.String())
	}
	for _, each := range b.Config.Nodes {
		direct = append(direct, each.Name)
	}
	if port := localregistry.Port(b.Config.RegistryPort); port != 0 {
		direct = append(direct, port.Name())
	}
	direct = append(direct, LoadBalancerName(b.Config.Name), "host.kindlike.internal", ".svc", ".svc.cluster", ".svc.cluster.local")
	listed := strings.Split(users, ",")
	direct = slices.DeleteFunc(direct, func(entry string) bool { return slices.Contains(listed, entry) })
	return strings.Trim(users+","+strings.Join(direct, ","), ",")
}

// envFiles are those that a node gets whatever its proxy.
func envFiles(wanted config.Node) []tarstream.File { return environment{}.files(wanted) }

// files hand the proxies' credentials, and then a node's own variables, to its services, whichever image it has.
func (e environment) files(wanted config.Node) []tarstream.File {
	files := slices.Concat(e.private.File(nodefiles.ProxyPath), nodefiles.Env(wanted))
	if len(files) == 0 {
		return nil
	}
	dropIn := "[Service]\n"
	for _, file := range files {
		dropIn += "EnvironmentFile=" + file.Path + "\n"
	}
	for _, service := range []string{"containerd", "kubelet"} {
		path := "/etc/systemd/system/" + service + ".service.d/90-kindlike-env.conf"
		files = append(files, tarstream.File{Path: path, Mode: 0o644, Data: []byte(dropIn)})
	}
	return files
}
