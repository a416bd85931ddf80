package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	dockerconfig "github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/connhelper"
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
			if host, security, err = loadContext(name); err != nil {
				return "", nil, fmt.Errorf("cannot read the Docker context %q: %w; choose another with 'docker context use'", name, err)
			}
		}
	}
	helper, err := connhelper.GetConnectionHelper(host)
	if err != nil {
		return "", nil, fmt.Errorf("cannot use the Docker engine at %s: %w; check DOCKER_HOST and 'docker context ls'", host, err)
	}
	if helper != nil {
		return host, []client.Opt{client.WithHost(helper.Host), client.WithDialContext(helper.Dialer), client.WithVersionFromEnv()}, nil
	}
	return host, []client.Opt{security, client.WithHost(host), client.WithVersionFromEnv()}, nil
}

// DockerPresent reports whether there is any sign of Docker: an address that was chosen, or its socket.
func DockerPresent() bool {
	if os.Getenv(client.EnvOverrideHost) != "" || currentContext() != defaultContext {
		return true
	}
	_, err := os.Stat(strings.TrimPrefix(client.DefaultDockerHost, "unix://"))
	return err == nil
}

func currentContext() string {
	name := os.Getenv("DOCKER_CONTEXT")
	// Like the docker command, go on without a config file that cannot be read.
	if file, err := dockerconfig.Load(dockerconfig.Dir()); err == nil {
		name = cmp.Or(name, file.CurrentContext)
	}
	return cmp.Or(name, defaultContext)
}

func loadContext(name string) (host string, security client.Opt, err error) {
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	data, err := os.ReadFile(filepath.Join(dockerconfig.ContextStoreDir(), "meta", id, "meta.json"))
	if err != nil {
		return "", nil, err
	}
	var meta struct {
		Endpoints struct {
			Docker struct {
				Host          string
				SkipTLSVerify bool
			}
		}
	}
	if err := json.Unmarshal(data, &meta); err != nil {
		return "", nil, err
	}
	stored := func(file string) string {
		path := filepath.Join(dockerconfig.ContextStoreDir(), "tls", id, "docker", file)
		if _, err := os.Stat(path); err != nil {
			return ""
		}
		return path
	}
	docker := meta.Endpoints.Docker
	tls := tlsconfig.Options{CAFile: stored("ca.pem"), CertFile: stored("cert.pem"), KeyFile: stored("key.pem"), InsecureSkipVerify: docker.SkipTLSVerify}
	transport := &http.Transport{}
	if tls.CAFile != "" || tls.CertFile != "" || tls.InsecureSkipVerify {
		if transport.TLSClientConfig, err = tlsconfig.Client(tls); err != nil {
			return "", nil, err
		}
	}
	return docker.Host, client.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: client.CheckRedirect}), nil
}
