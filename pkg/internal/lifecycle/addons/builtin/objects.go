// Package builtin has the add-ons that a config names under addons: their objects, and the checks that they work.
package builtin

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"path"
	"slices"
	"text/template"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

// programs name each add-on's Deployment and Service, which are in kube-system.
var programs = map[config.Addon]string{config.Metrics: "metrics-server", config.Ingress: "traefik"}

// Program is what users know an add-on's software as.
func Program(addon config.Addon) string { return programs[addon] }

// Settings are what differs between clusters.
type Settings struct {
	Image string
	// Forwarded is set if port forwards lead to the ingress. Otherwise it has node ports.
	Forwarded bool
}

// values fill in the templates.
type values struct {
	Settings
	HTTP, HTTPS IngressPort
	Serving     pki.Credentials
}

func render(addon config.Addon, settings Settings, serving pki.Credentials) ([]*unstructured.Unstructured, error) {
	functions := template.FuncMap{"base64": base64.StdEncoding.EncodeToString}
	parsed, err := template.New("").Funcs(functions).Parse(string(embedded.Read("addons/" + string(addon) + ".yaml")))
	if err != nil {
		return nil, err
	}
	var manifest bytes.Buffer
	if err := parsed.Execute(&manifest, values{settings, IngressPorts[0], IngressPorts[1], serving}); err != nil {
		return nil, err
	}
	all, err := kube.ParseManifest(manifest.Bytes())
	for _, object := range all {
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{kube.AddonLabel: string(addon)}))
	}
	return all, err
}

// existing returns the cluster's objects that have the names of an add-on's: those that are ours, and the others.
func existing(
	ctx context.Context, api *kube.Client, addon config.Addon,
) (ours, foreign []*unstructured.Unstructured, err error) {
	all, err := render(addon, Settings{}, pki.Credentials{})
	if err != nil {
		return nil, nil, err
	}
	for _, object := range all {
		live, err := api.Lookup(ctx, object)
		switch {
		case err != nil:
			return nil, nil, err
		case live == nil:
		case live.GetLabels()[kube.AddonLabel] == string(addon):
			ours = append(ours, live)
		default:
			foreign = append(foreign, live)
		}
	}
	return ours, foreign, nil
}

// CheckVacant refuses an add-on whose place a user's own installation has taken.
func CheckVacant(ctx context.Context, api *kube.Client, addon config.Addon) error {
	_, foreign, err := existing(ctx, api, addon)
	if len(foreign) == 0 {
		return err
	}
	return fmt.Errorf("the cluster has a %s of its own (%s %s); uninstall that, or leave out the add-on %s",
		programs[addon], foreign[0].GetKind(), path.Join(foreign[0].GetNamespace(), foreign[0].GetName()), addon)
}

// Install creates the objects that an add-on lacks. It leaves those that a user has edited.
func Install(ctx context.Context, api *kube.Client, addon config.Addon, settings Settings) (err error) {
	if err := CheckVacant(ctx, api, addon); err != nil {
		return err
	}
	var serving pki.Credentials
	if addon == config.Metrics {
		serving, err = metricsServing(ctx, api)
		if err != nil {
			return err
		}
	}
	all, err := render(addon, settings, serving)
	if err != nil {
		return err
	}
	return api.ApplyUnlessEdited(ctx, all)
}

// metricsServing returns what the API server verifies metrics-server by: the Secret's content, or else a new one.
func metricsServing(ctx context.Context, api *kube.Client) (pki.Credentials, error) {
	var stored *corev1.Secret
	if err := kube.Retry(ctx, func() (err error) {
		stored, err = api.Secrets(metav1.NamespaceSystem).Get(ctx, "kindlike-metrics-server", metav1.GetOptions{})
		return kube.IgnoreMissing(err)
	}); err != nil {
		return pki.Credentials{}, err
	}
	if data := stored.Data; len(data) > 0 {
		return pki.Credentials{
			CA: data[corev1.ServiceAccountRootCAKey], Certificate: data[corev1.TLSCertKey], Key: data[corev1.TLSPrivateKeyKey],
		}, nil
	}
	// This CA's key is not kept, so whoever reads the Secret can pass for nothing but metrics-server.
	ca, err := pki.NewCA("metrics-server-ca", false)
	if err != nil {
		return pki.Credentials{}, err
	}
	pair, err := ca.IssueServer("metrics-server", "metrics-server.kube-system.svc")
	return pair.Reveal(ca.Public), err
}

// Remove deletes an add-on's objects. The CustomResourceDefinitions stay, since users' objects would go with them.
func Remove(ctx context.Context, api *kube.Client, addon config.Addon) error {
	ours, _, err := existing(ctx, api, addon)
	if err != nil {
		return err
	}
	for _, object := range slices.Backward(ours) {
		if err := api.DeleteObject(ctx, object); err != nil {
			return fmt.Errorf("deleting %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

// ImageIn returns an add-on's image in a saved state of a cluster, and whether that state has the add-on.
func ImageIn(saved objects.Set, addon config.Addon) (image string, found bool) {
	o := saved["deployments/kube-system/"+programs[addon]]
	if o == nil || o.Meta().Labels[kube.AddonLabel] != string(addon) {
		return "", false
	}
	if deployment := objects.As[*appsv1.Deployment](o); deployment != nil {
		image = deployment.Spec.Template.Spec.Containers[0].Image
	}
	return image, true
}
