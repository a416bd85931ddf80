package clustertest_test

import (
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kindlike/kindlike/pkg/clustertest"
)

func ExampleShared() {
	// This is a variable of the package.
	shared := &clustertest.Shared{Options: clustertest.Options{FromSnapshot: "testdata/seeded.snapshot"}}

	// This is its TestMain.
	_ = func(m *testing.M) { os.Exit(shared.Run(m)) }

	// This is one of its tests. No other test sees the namespace.
	_ = func(t *testing.T) {
		namespaces := corev1client.NewForConfigOrDie(shared.Use(t).RESTConfig).Namespaces()
		shop := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}
		if _, err := namespaces.Create(t.Context(), shop, metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
	}
}
