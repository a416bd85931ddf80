package engine

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	dockerconfig "github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/cli/cli/connhelper"
	dockercontext "github.com/docker/cli/cli/context"
	"github.com/docker/cli/cli/context/store"
	"github.com/docker/docker/client"
	"github.com/docker/go-connections/tlsconfig"
)

const defaultContext = "default"

// endpoint follows the docker command: DOCKER_HOST, then DOCKER_CONTEXT, then the current context.
func endpoint() (host string, options []client.Opt, err error) {
	host = os.Getenv(client.EnvOverrideHost)
	security := client.WithTLSClientConfigFromEnv()
	if host == "" {
		host = client.DefaultDockerHost
		if name := currentContext(); name != defaultContext {
			host, security, err = loadContext(name)
			if err != nil {
				cause := fmt.Sprintf("cannot read the Docker context %q: %v", name, err)
				return "", nil, &Problem{Cause: cause, Remedy: "choose another with 'docker context use'"}
			}
		}
	}
	helper, err := connhelper.GetConnectionHelper(host)
	if err != nil {
		return "", nil, dockerRemedies.badAddress(host, err)
	}
	if helper != nil {
		options = []client.Opt{client.WithHost(helper.Host), client.WithDialContext(helper.Dialer)}
		return host, append(options, client.WithVersionFromEnv()), nil
	}
	return host, []client.Opt{security, client.WithHost(host), client.WithVersionFromEnv()}, nil
}

// dockerPresent reports whether there is any sign of Docker: an address that was chosen, or its socket.
func dockerPresent() bool {
	if os.Getenv(client.EnvOverrideHost) != "" || currentContext() != defaultContext {
		return true
	}
	_, err := os.Stat(strings.TrimPrefix(client.DefaultDockerHost, "unix://"))
	return err == nil
}

// dockerConfig goes on without a file that cannot be read, as the docker command does.
func dockerConfig() *configfile.ConfigFile { return dockerconfig.LoadDefaultConfigFile(io.Discard) }

func currentContext() string {
	return cmp.Or(os.Getenv("DOCKER_CONTEXT"), dockerConfig().CurrentContext, defaultContext)
}

// loadContext does without package cli/context/docker, whose options are for a second copy of the SDK.
func loadContext(name string) (host string, security client.Opt, err error) {
	endpointType := store.EndpointTypeGetter(Docker, func() any { return &dockercontext.EndpointMetaBase{} })
	contexts := store.New(dockerconfig.ContextStoreDir(), store.NewConfig(nil, endpointType))
	meta, err := contexts.GetMetadata(name)
	if err != nil {
		return "", nil, err
	}
	docker, _ := meta.Endpoints[Docker].(dockercontext.EndpointMetaBase) // The client refuses an empty host.
	stored := func(file string) string {
		path := filepath.Join(contexts.GetStorageInfo(name).TLSPath, Docker, file)
		if _, err := os.Stat(path); err != nil {
			return ""
		}
		return path
	}
	tls := tlsconfig.Options{CAFile: stored("ca.pem"), CertFile: stored("cert.pem"), KeyFile: stored("key.pem")}
	tls.InsecureSkipVerify = docker.SkipTLSVerify
	transport := &http.Transport{}
	if tls.CAFile != "" || tls.CertFile != "" || tls.InsecureSkipVerify {
		transport.TLSClientConfig, err = tlsconfig.Client(tls)
	}
	return docker.Host, client.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: client.CheckRedirect}), err
}
