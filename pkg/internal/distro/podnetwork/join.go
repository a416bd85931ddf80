package podnetwork

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

const (
	daemonSetPath   = "/apis/apps/v1/namespaces/kube-system/daemonsets/kindnet"
	addressesMap    = "kindnet-addresses"
	agentRepository = protocol.AgentRepository + ":"
)

// networkPods describes the kindnet DaemonSet, which another version of kindlike may have installed.
type networkPods struct {
	// image is empty unless the pods run our agent.
	image string
	// admitPods is set if they admit pods that were held back for NetworkPolicy.
	admitPods bool
}

func findNetworkPods(ctx context.Context, api *kube.Client) (found networkPods, err error) {
	err = kube.Retry(ctx, func() error {
		body, err := api.RESTClient().Get().AbsPath(daemonSetPath).SetHeader("Accept", "application/json").DoRaw(ctx)
		if err != nil {
			return kube.IgnoreMissing(err)
		}
		var set appsv1.DaemonSet
		if err := json.Unmarshal(body, &set); err != nil {
			return err
		}
		for _, container := range set.Spec.Template.Spec.Containers {
			if strings.HasPrefix(container.Image, agentRepository) {
				found.image = container.Image
			}
		}
		_, err = api.ConfigMaps(metav1.NamespaceSystem).Get(ctx, addressesMap, metav1.GetOptions{})
		found.admitPods = err == nil
		return kube.IgnoreMissing(err)
	})
	return found, err
}

// aliasScript takes the desired image and its repository. It prints "had" if the node has that very image.
const aliasScript = `export CONTAINERD_NAMESPACE=k8s.io
have=$(ctr images list --quiet)
if echo "$have" | grep -qxF -e "$1"; then echo had; exit; fi
own=$(echo "$have" | grep -F -e "$2" | head -n 1)
if [ -n "$own" ]; then ctr images tag "$own" "$1" >/dev/null; fi`

// tagImage gives a node's own agent image the name that the DaemonSet asks for. No registry has that one.
func (p networkPods) tagImage(ctx context.Context, n node.Node) (had bool, err error) {
	if p.image == "" {
		return false, nil
	}
	output, err := node.Script(ctx, n, aliasScript, p.image, agentRepository)
	if err != nil {
		return false, fmt.Errorf("tagging the image of the kindnet pod: %w", err)
	}
	return strings.TrimSpace(output) == "had", nil
}

// TagImage lets a joining node run the cluster's network pod. SetUp does so by itself after Discover.
func TagImage(ctx context.Context, api *kube.Client, joining node.Node) error {
	running, err := findNetworkPods(ctx, api)
	if err != nil {
		return err
	}
	_, err = running.tagImage(ctx, joining)
	return err
}
