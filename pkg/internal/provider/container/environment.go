package container

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/imagecache"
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

// environmentOf returns a node's variables, with the proxies' credentials.
// Nodes that earlier versions made have the credentials in the container's own variables.
func environmentOf(ctx context.Context, sibling node.Node, own []string) (nodefiles.Variables, error) {
	private, err := nodefiles.ReadVariables(ctx, sibling, nodefiles.ProxyPath)
	variables := nodefiles.ParseEnviron(own)
	maps.Copy(variables, private)
	return variables, err
}

// nodeEnvironment has a node that joins later inherit from a sibling what the user's environment does not set.
func (b *batch) nodeEnvironment(inherited nodefiles.Variables) (env environment) {
	if search := b.Config.Networking.DNSSearch; search != nil {
		env.public = append(env.public, "KIND_DNS_SEARCH="+strings.Join(search, " "))
	}
	snapshotter := cmp.Or(os.Getenv(snapshotterVariable), inherited[snapshotterVariable].Reveal())
	if snapshotter != "" {
		env.public = append(env.public, snapshotterVariable+"="+snapshotter)
	}
	proxy := b.cluster.proxy(inherited)
	if !proxy.Named() && proxy.Except == "" {
		return env
	}
	except := b.noProxy(proxy.Except)
	env.public = append(env.public, "NO_PROXY="+except, "no_proxy="+except)
	proxies := nodefiles.Variables{
		"HTTP_PROXY": proxy.HTTP, "http_proxy": proxy.HTTP, "HTTPS_PROXY": proxy.HTTPS, "https_proxy": proxy.HTTPS,
	}
	for name, url := range proxies {
		if public, _ := secret.SplitURL(url.Reveal()); public != "" {
			env.public = append(env.public, name+"="+public)
		}
	}
	slices.Sort(env.public)
	env.private = proxies.WithCredentials()
	return env
}

// proxy is the user's, or else that of the cluster's nodes.
func (c *clusterProvider) proxy(inherited nodefiles.Variables) download.Proxy {
	proxy := usersProxy(c.client.Host)
	if !proxy.Named() {
		proxy.HTTP, proxy.HTTPS = inherited["HTTP_PROXY"], inherited["HTTPS_PROXY"]
		proxy.Except = cmp.Or(inherited["NO_PROXY"].Reveal(), proxy.Except)
	}
	return proxy
}

// sharedNames are those of the containers that a cluster pulls from, beside its own.
func sharedNames(desired *config.Cluster) (names []string) {
	if port := localregistry.Port(desired.RegistryPort); port != 0 {
		names = append(names, port.Name())
	}
	if desired.ImageCache {
		names = append(names, imagecache.Hostname)
	}
	return names
}

// usersProxy takes the variables, or if they name no proxy, the docker command's settings for this engine.
func usersProxy(engineHost string) download.Proxy {
	variable := func(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToLower(name))) }
	proxy := download.Proxy{HTTP: secret.New(variable("HTTP_PROXY")), HTTPS: secret.New(variable("HTTPS_PROXY"))}
	if !proxy.Named() {
		proxy = engine.ConfiguredProxy(engineHost)
	}
	proxy.Except = cmp.Or(variable("NO_PROXY"), proxy.Except)
	return proxy
}

// noProxy adds all that is inside the cluster to the user's exceptions.
func (b *batch) noProxy(users string) string {
	direct := []string{"localhost", "127.0.0.1", "::1", b.shared.subnet.String()}
	if b.shared.ipv6Subnet.IsValid() {
		direct = append(direct, b.shared.ipv6Subnet.String())
	}
	for _, subnet := range b.Network.Subnets() {
		direct = append(direct, subnet.String())
	}
	for _, each := range b.Config.Nodes {
		direct = append(direct, each.Name)
	}
	direct = append(direct, sharedNames(b.Config)...)
	direct = append(direct, apiLBName(b.Config.Name), "host.kindlike.internal")
	direct = append(direct, ".svc", ".svc.cluster", ".svc.cluster.local")
	listed := strings.Split(users, ",")
	direct = slices.DeleteFunc(direct, func(entry string) bool { return slices.Contains(listed, entry) })
	return strings.Trim(users+","+strings.Join(direct, ","), ",")
}

// files hand the proxies' credentials, and then a node's own variables, to its services, whichever image it has.
func (e environment) files(desired config.Node) []tarstream.File {
	return withDropIns("90-kindlike-env", slices.Concat(e.private.File(nodefiles.ProxyPath), nodefiles.Env(desired)))
}

// withDropIns adds to environment files the drop-ins that give them to containerd and the kubelet.
func withDropIns(name string, files []tarstream.File) []tarstream.File {
	if len(files) == 0 {
		return nil
	}
	dropIn := "[Service]\n"
	for _, file := range files {
		dropIn += "EnvironmentFile=" + file.Path + "\n"
	}
	for _, service := range []string{"containerd", "kubelet"} {
		path := "/etc/systemd/system/" + service + ".service.d/" + name + ".conf"
		files = append(files, tarstream.File{Path: path, Mode: 0o644, Data: []byte(dropIn)})
	}
	return files
}
