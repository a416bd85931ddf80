package nodeimage

import (
	"fmt"
	"strings"
	"testing"
)

func TestPreviewNeedsNeitherEngineNorNetwork(t *testing.T) {
	t.Setenv(SourceVariable, "packages")
	for _, test := range []struct {
		name    string
		request Request
		want    string
	}{
		{"mirror.example/kindest/node:v1.29.2", Request{}, "v1.29.2 uninspected=true"},
		{"kindest/node:v1.24.0", Request{}, "the oldest that kindlike boots is 1.25"},
		{"", Request{KubernetesVersion: "1.33"}, "v1.33.4 uninspected=false"},
		{"", Request{KubernetesVersion: "1.33", Source: "release"}, "v1.33.13 uninspected=false"},
		{"", Request{KubernetesVersion: "1.29"}, "the oldest Kubernetes that node images are built for"},
		{"", Request{Source: t.TempDir()}, "is not a bundle"},
	} {
		image, err := Preview(test.name, test.request)
		got := fmt.Sprintf("%s uninspected=%v", image.Version, image.Uninspected)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%q, %+v: got %s, want %s", test.name, test.request, got, test.want)
		}
	}
}
