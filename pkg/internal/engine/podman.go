package engine

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/docker/docker/client"
)

const (
	// PodmanHostVariable is Podman's own way to name its socket.
	PodmanHostVariable = "CONTAINER_HOST"
	systemPodmanSocket = "/run/podman/podman.sock"
)

// podmanHost returns the address of Podman's socket, and whether there is any sign of Podman there.
func podmanHost() (host string, present bool) {
	if host := os.Getenv(PodmanHostVariable); host != "" {
		return host, true
	}
	sockets := []string{systemPodmanSocket}
	if runtime.GOOS == "darwin" {
		sockets = []string{filepath.Join(os.TempDir(), "podman", "podman-machine-default-api.sock")}
	} else if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		sockets = append(sockets, filepath.Join(dir, "podman", "podman.sock"))
	}
	for _, socket := range sockets {
		if _, err := os.Stat(socket); err == nil {
			return "unix://" + socket, true
		}
	}
	return "unix://" + sockets[0], false
}

// ConnectPodman reaches Podman's Docker-compatible API, and checks that it answers.
func ConnectPodman(ctx context.Context) (*Engine, error) {
	say := remedies{
		product: "Podman", permission: "run kindlike with sudo",
		address: "set " + PodmanHostVariable + " to a unix:// or tcp:// address",
		silence: "run 'sudo systemctl enable --now podman.socket', or with no systemd " +
			"'sudo podman system service --time=0 &', or point " + PodmanHostVariable + " at its socket",
	}
	if runtime.GOOS != "linux" {
		say.silence = "run 'podman machine start', or point " + PodmanHostVariable +
			" at the socket that 'podman machine inspect' shows"
	}
	host, _ := podmanHost()
	if strings.HasPrefix(host, "ssh://") {
		say.silence = "forward its socket with 'ssh -L', and point " + PodmanHostVariable + " at that"
	}
	return open(ctx, host, []client.Opt{client.WithHost(host)}, say)
}

// sameAs reports whether two connections lead to one socket, as they do where Podman stands in for Docker.
func (e *Engine) sameAs(other *Engine) bool {
	own, ownErr := os.Stat(strings.TrimPrefix(e.Host, "unix://"))
	others, othersErr := os.Stat(strings.TrimPrefix(other.Host, "unix://"))
	return e.Host == other.Host || (ownErr == nil && othersErr == nil && os.SameFile(own, others))
}
