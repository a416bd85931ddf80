package nodeimage

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"runtime"

	"github.com/alessio/shellescape"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/packages"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// withAptProxy calls build with the user's proxy. Without one, it tries each of the engine's proxies, and then none.
func (b *Builder) withAptProxy(ctx context.Context, build func(download.Proxy) error) error {
	users := download.EnvironmentProxy()
	if users.Named() {
		return build(users.Map(fromContainers))
	}
	for _, proxy := range b.Engine.ProxiesOnHostNetwork(ctx) {
		if users.Except != "" {
			proxy.Except = users.Except + "," + proxy.Except
		}
		err := build(proxy)
		if err == nil || ctx.Err() != nil {
			return err
		}
		// The proxy may lead only to registries.
		b.Report.Notef("The build failed with a proxy from Docker's settings; retrying without that proxy")
	}
	return build(users)
}

// aptSettings hands the mirror and the proxy to the script in a file, which the script
// removes. The container's environment would end up in the image, passwords included.
func aptSettings(proxy download.Proxy) tarstream.File {
	var settings []byte
	for name, value := range map[string]string{
		"http_proxy": proxy.HTTP.Reveal(), "https_proxy": proxy.HTTPS.Reveal(), "no_proxy": proxy.Except,
		"mirror": os.Getenv(packages.DebianMirrorVariable),
	} {
		settings = fmt.Appendf(settings, "%s=%s\n", name, shellescape.Quote(value))
	}
	return tarstream.File{Path: "/kind/apt.env", Mode: 0o600, Data: settings}
}

var loopbackHost = regexp.MustCompile(`(^|//|@)(localhost|127\.0\.0\.1):`)

// fromContainers rewrites a proxy on loopback where the engine runs in a VM, with a loopback of its own.
func fromContainers(proxy string) string {
	if runtime.GOOS == "linux" {
		return proxy
	}
	return loopbackHost.ReplaceAllString(proxy, "${1}host.docker.internal:")
}
