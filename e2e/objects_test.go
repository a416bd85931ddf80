//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// objectListing has a cluster's objects by names like "pods default/web" and "nodes /worker".
type objectListing map[string]unstructured.Unstructured

// unlisted are the resources that change all the time, or that are not stored.
var unlisted = []string{"events", "leases", "componentstatuses"}

func getJSON[T any](a api, path string) (value T) {
	GinkgoHelper()
	request := a.RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json")
	body := must(request.WarningHandler(rest.NoWarnings{}).DoRaw(context.Background()))
	Expect(json.Unmarshal(body, &value)).To(Succeed())
	return value
}

// listObjects lists every resource that the API serves, without resource versions and the status of Nodes.
func (a api) listObjects() objectListing {
	GinkgoHelper()
	paths := []string{"/api/v1"}
	for _, group := range getJSON[metav1.APIGroupList](a, "/apis").Groups {
		paths = append(paths, "/apis/"+group.PreferredVersion.GroupVersion)
	}
	all := objectListing{}
	for _, path := range paths {
		for _, resource := range getJSON[metav1.APIResourceList](a, path).APIResources {
			if slices.Contains(resource.Verbs, "list") && !slices.Contains(unlisted, resource.Name) {
				all.add(resource.Name, getJSON[unstructured.UnstructuredList](a, path+"/"+resource.Name).Items)
			}
		}
	}
	return all
}

func (l objectListing) add(resource string, objects []unstructured.Unstructured) {
	for _, o := range objects {
		o.SetResourceVersion("")
		if resource == "nodes" {
			delete(o.Object, "status")
			// They have the time of the kubelet's last report.
			o.SetManagedFields(nil)
		}
		l[resource+" "+o.GetNamespace()+"/"+o.GetName()] = o
	}
}

// uids has those of the objects whose names begin with start.
func (l objectListing) uids(start string) map[string]types.UID {
	uids := map[string]types.UID{}
	for name, o := range l {
		if strings.HasPrefix(name, start) {
			uids[name] = o.GetUID()
		}
	}
	return uids
}

// lostFrom names the objects that are gone, or that others have replaced.
func (l objectListing) lostFrom(earlier map[string]types.UID) (lost []string) {
	GinkgoHelper()
	Expect(earlier).NotTo(BeEmpty())
	for name, uid := range earlier {
		if o, found := l[name]; !found || o.GetUID() != uid {
			lost = append(lost, name)
		}
	}
	return lost
}

func (l objectListing) text(name string) string { return string(must(json.Marshal(l[name].Object))) }

// clutter names the objects that have that word anywhere.
func (l objectListing) clutter() (names []string) {
	for name := range l {
		if strings.Contains(l.text(name), "clutter") {
			names = append(names, name)
		}
	}
	return names
}
