package podnetwork

import (
	"bytes"
	"context"
	"fmt"
	"text/template"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
)

// With these words, which are part of kind's image contract, a manifest asks for the pod subnet and the API's endpoint.
const (
	templateRequest = "would you kindly template this file"
	patchRequest    = "would you kindly patch this file"
)

// Install starts the pods that keep the network right from here on, from the manifest that a control plane has.
func (n *Network) Install(ctx context.Context, from distro.Member) error {
	manifestPath := n.Cluster.FilesDir() + "/manifests/default-cni.yaml"
	manifest, err := from.ReadFile(ctx, manifestPath)
	if err != nil {
		return err
	}
	objects, err := n.render(manifest)
	if err != nil {
		return fmt.Errorf("%s: %w", manifestPath, err)
	}
	return from.API.Apply(ctx, objects)
}

// render leaves a manifest as it is, but for what its comments ask for. It may be another CNI plugin's.
func (n *Network) render(manifest []byte) ([]*unstructured.Unstructured, error) {
	if bytes.Contains(manifest, []byte(templateRequest)) {
		parsed, err := template.New("manifest").Parse(string(manifest))
		if err != nil {
			return nil, err
		}
		var filled bytes.Buffer
		if err := parsed.Execute(&filled, struct{ PodSubnet string }{FormatSubnets(n.Pods)}); err != nil {
			return nil, err
		}
		manifest = filled.Bytes()
	}
	objects, err := kube.ParseManifest(manifest)
	if err != nil || !bytes.Contains(manifest, []byte(patchRequest)) {
		return objects, err
	}
	for _, object := range objects {
		if object.GetAPIVersion() == "apps/v1" && object.GetKind() == "DaemonSet" {
			if err := addEndpoint(object, n.API); err != nil {
				return nil, err
			}
		}
	}
	return objects, nil
}

// addEndpoint lets the pods' first container reach the API without waiting for kube-proxy.
func addEndpoint(object *unstructured.Unstructured, endpoint string) (err error) {
	var set appsv1.DaemonSet
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &set); err != nil {
		return err
	}
	containers := set.Spec.Template.Spec.Containers
	if len(containers) == 0 {
		return fmt.Errorf("the DaemonSet %s has no container; add one", set.Name)
	}
	containers[0].Env = append(containers[0].Env, corev1.EnvVar{Name: protocol.EndpointVariable, Value: endpoint})
	object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(&set)
	return err
}
