package podnetwork

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// IsPeer reports whether a Node has its key.
func IsPeer(object *corev1.Node) bool {
	return object != nil && object.Annotations[protocol.PublicKeyAnnotation] != ""
}

// PublishKey makes a node a WireGuard peer of the others.
func PublishKey(ctx context.Context, api *kube.Client, n node.Node, kubernetesName string) error {
	key, err := node.Output(ctx, n, node.AgentPath, "public-key")
	if err != nil {
		return err
	}
	return api.EditNode(ctx, kubernetesName, func(object *corev1.Node) {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, protocol.PublicKeyAnnotation, strings.TrimSpace(key))
	})
}
