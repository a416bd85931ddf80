package builtin

import (
	"context"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/kube"
)

// CRDNames are those of the CustomResourceDefinitions that an add-on needs.
func CRDNames(addon config.Addon) (names []string) {
	for _, file := range bundle.CRDFiles(addon) {
		group, plural, _ := strings.Cut(strings.TrimSuffix(path.Base(file.Path), ".yaml"), "_")
		names = append(names, plural+"."+group)
	}
	return names
}

// InstallCRDs creates the definitions that are missing, and calls read only if there are any.
// One that exists may be another controller's, and stays as it is.
func InstallCRDs(ctx context.Context, api *kube.Client, addon config.Addon, read func() ([]byte, error)) error {
	var missing []string
	for _, name := range CRDNames(addon) {
		like := &unstructured.Unstructured{}
		like.SetAPIVersion("apiextensions.k8s.io/v1")
		like.SetKind("CustomResourceDefinition")
		like.SetName(name)
		live, err := api.Lookup(ctx, like)
		if err != nil {
			return err
		}
		if live == nil {
			missing = append(missing, name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	manifest, err := read()
	if err != nil {
		return err
	}
	all, err := kube.ParseManifest(manifest)
	if err != nil {
		return err
	}
	exists := func(definition *unstructured.Unstructured) bool {
		return !slices.Contains(missing, definition.GetName())
	}
	return api.Apply(ctx, slices.DeleteFunc(all, exists))
}
