package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const rbacGroup = "rbac.authorization.k8s.io"

// commonResources has the v1 kinds that the default add-ons are made of, which saves a create the discovery requests.
var commonResources = map[schema.GroupKind]metav1.APIResource{
	{Kind: "ConfigMap"}:                             {Name: "configmaps", Namespaced: true},
	{Kind: "Namespace"}:                             {Name: "namespaces"},
	{Kind: "Secret"}:                                {Name: "secrets", Namespaced: true},
	{Kind: "ServiceAccount"}:                        {Name: "serviceaccounts", Namespaced: true},
	{Group: "apps", Kind: "DaemonSet"}:              {Name: "daemonsets", Namespaced: true},
	{Group: "apps", Kind: "Deployment"}:             {Name: "deployments", Namespaced: true},
	{Group: rbacGroup, Kind: "ClusterRole"}:         {Name: "clusterroles"},
	{Group: rbacGroup, Kind: "ClusterRoleBinding"}:  {Name: "clusterrolebindings"},
	{Group: rbacGroup, Kind: "Role"}:                {Name: "roles", Namespaced: true},
	{Group: rbacGroup, Kind: "RoleBinding"}:         {Name: "rolebindings", Namespaced: true},
	{Group: "storage.k8s.io", Kind: "StorageClass"}: {Name: "storageclasses"},
}

var errNoKind = errors.New("the cluster has no kind")

// getJSON returns the zero value for a path that is not served.
func getJSON[T any](ctx context.Context, c *Client, path string) (result T, err error) {
	body, err := c.get(ctx, path)
	if err == nil {
		err = json.Unmarshal(body, &result)
	}
	return result, IgnoreMissing(err)
}

// resourceFor returns the name and the scope of a kind's resource.
func (c *Client) resourceFor(ctx context.Context, kind schema.GroupVersionKind) (metav1.APIResource, error) {
	if resource, common := commonResources[kind.GroupKind()]; common && kind.Version == "v1" {
		return resource, nil
	}
	root := "/apis"
	if kind.Group == "" {
		root = "/api"
	}
	served, err := getJSON[metav1.APIResourceList](ctx, c, path.Join(root, kind.Group, kind.Version))
	if err != nil {
		return metav1.APIResource{}, err
	}
	for _, resource := range served.APIResources {
		if resource.Kind == kind.Kind && !strings.Contains(resource.Name, "/") {
			return resource, nil
		}
	}
	return metav1.APIResource{}, fmt.Errorf("%w %s in %s; check the spelling, or list its CustomResourceDefinition too",
		errNoKind, kind.Kind, kind.GroupVersion())
}
