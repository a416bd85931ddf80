package builtin

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
)

const (
	metricsDeployment = "/apis/apps/v1/namespaces/kube-system/deployments/metrics-server"
	metricsAPIService = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io"
	traefikService    = "/api/v1/namespaces/kube-system/services/traefik"
)

func TestTheManifestsHaveOnlyKnownFieldsAndTakeTheImageAsData(t *testing.T) {
	const image = "a\"\n        command: [sh] # {{ ."
	for _, addon := range config.Addons() {
		for _, forwarded := range []bool{false, true} {
			all, err := render(addon, Settings{Image: image, Forwarded: forwarded}, pki.Credentials{})
			noError(t, err)
			var last runtime.Object
			for _, object := range all {
				last, err = scheme.Scheme.New(object.GroupVersionKind())
				if err == nil {
					noError(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, last, true))
				}
			}
			deployment := last.(*appsv1.Deployment)
			if got := deployment.Spec.Template.Spec.Containers[0]; got.Image != image || deployment.Name != Program(addon) {
				t.Errorf("%s runs %+v", deployment.Name, got)
			}
		}
	}
}

func TestASecondInstallPutsBackWhatIsMissingAndLeavesWhatIsEdited(t *testing.T) {
	api, client := newAPI(t)
	noError(t, Install(t.Context(), client, config.Metrics, Settings{Image: "a"}))
	api.documents[metricsDeployment] = strings.Replace(api.documents[metricsDeployment], "=10s", "=60s", 1)
	api.edited[metricsDeployment] = true
	want := maps.Clone(api.documents)
	// It must get the CA of the Secret that is there.
	delete(api.documents, metricsAPIService)
	noError(t, Install(t.Context(), client, config.Metrics, Settings{Image: "a"}))
	if !maps.Equal(api.documents, want) || want[metricsAPIService] == "" {
		t.Errorf("got %q", api.documents)
	}
}

func TestAUsersOwnObjectIsNeitherReplacedNorRemoved(t *testing.T) {
	api, client := newAPI(t)
	theirs := map[string]string{
		traefikService: `{"apiVersion": "v1", "kind": "Service",
			"metadata": {"name": "traefik", "namespace": "kube-system"}}`,
	}
	maps.Copy(api.documents, theirs)
	expectError(t, Install(t.Context(), client, config.Ingress, Settings{}),
		"a traefik of its own (Service kube-system/traefik)")
	noError(t, Install(t.Context(), client, config.Metrics, Settings{}))
	noError(t, errors.Join(Remove(t.Context(), client, config.Ingress), Remove(t.Context(), client, config.Metrics)))
	if !maps.Equal(api.documents, theirs) {
		t.Errorf("got %q", api.documents)
	}
}

func TestOnlyMissingDefinitionsAreCreated(t *testing.T) {
	const (
		routes     = "httproutes.gateway.networking.k8s.io"
		dir        = "/apis/apiextensions.k8s.io/v1/crds/"
		definition = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": %q}}`
	)
	api, client := newAPI(t)
	theirs := fmt.Sprintf(definition, routes) + "  "
	api.documents[dir+routes] = theirs
	var reads int
	read := func() (stream []byte, err error) {
		reads++
		for _, name := range CRDNames(config.Ingress) {
			stream = fmt.Appendf(stream, definition, name)
		}
		return stream, nil
	}
	for range 2 {
		noError(t, InstallCRDs(t.Context(), client, config.Ingress, read))
	}
	if reads != 1 || len(api.documents) != 10 || api.documents[dir+routes] != theirs {
		t.Errorf("after %d reads: %q", reads, api.documents)
	}
}
