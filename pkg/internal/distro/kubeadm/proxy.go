package kubeadm

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// proxiedHost is a host on which kubeadm does not get the credentials of a proxy that /etc/environment, say, gives
// every command. kubeadm would copy them into the static pods and kube-proxy, and print them in its warnings.
// A container needs no such thing: its environment is ours, and has none.
type proxiedHost struct {
	node.Node

	mu sync.Mutex
	// overrides is nil until the host has been asked.
	overrides []string
}

func (h *proxiedHost) Run(ctx context.Context, command node.Command) error {
	if slices.Contains(command.Args, "kubeadm") {
		overrides, err := h.withoutCredentials(ctx)
		if err != nil {
			return err
		}
		if len(overrides) > 0 {
			command.Args = slices.Concat([]string{"env"}, overrides, command.Args)
		}
	}
	return h.Node.Run(ctx, command)
}

func (h *proxiedHost) withoutCredentials(ctx context.Context) ([]string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.overrides != nil {
		return h.overrides, nil
	}
	environ, err := node.Output(ctx, h.Node, "cat", "/proc/self/environ")
	if err != nil {
		return nil, err
	}
	proxies := nodefiles.ParseEnviron(strings.Split(environ, "\x00")).WithCredentials()
	h.overrides = []string{}
	for _, name := range slices.Sorted(maps.Keys(proxies)) {
		public, _ := secret.SplitURL(proxies[name].Reveal())
		h.overrides = append(h.overrides, name+"="+public)
	}
	return h.overrides, nil
}
