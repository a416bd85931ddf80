package kube

import (
	"fmt"
	"testing"
)

func TestAManifestsNamespacesAllowPrivilegedPodsUnlessTheySayOtherwise(t *testing.T) {
	objects, err := ParseManifest([]byte(`
{apiVersion: v1, kind: Namespace, metadata: {name: bare}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: decided,
  labels: {a: b, pod-security.kubernetes.io/enforce: baseline}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}`))
	if err != nil {
		t.Fatal(err)
	}
	AllowPrivilegedPodsIn(objects)
	got := fmt.Sprint(objects[0].GetLabels(), objects[1].GetLabels(), objects[2].GetLabels())
	if want := "map[" + enforceLabel + ":privileged] map[a:b " + enforceLabel + ":baseline] map[]"; got != want {
		t.Errorf("got %s", got)
	}
}
