package rewind

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

// Clone carries what users did in one cluster over to another, which keeps its own objects.
type Clone struct {
	// Saved is the snapshot. Theirs is its cluster before anything of the user's, or nil if that is not known.
	Saved, Theirs objects.Set
	// Ours is this cluster before anything of the user's.
	Ours objects.Set
	// TheirEndpoint and OurEndpoint are the API's addresses, which some of the clusters' own objects have.
	TheirEndpoint, OurEndpoint string
}

// identity matches the keys that hold a cluster's CA, its tokens, or what its nodes are set up from.
var identity = regexp.MustCompile(`^(certificatesigningrequests/|secrets/kube-system/bootstrap-token-|` +
	`configmaps/[^/]+/kube-root-ca\.crt$|configmaps/kube-public/(cluster-info|local-registry-hosting)$|` +
	`configmaps/kube-system/(kubeadm-config|kubelet-config|extension-apiserver-authentication|worker-config-.*)$)`)

// adopted matches the cluster's own keys that users' objects depend on: the allocated addresses and ports,
// and the accounts whose UIDs are in token Secrets.
var adopted = regexp.MustCompile(`^(ranges/|serviceaccounts/[^/]+/default$)`)

// Target returns what this cluster is to have, and names the changes that could not be carried over.
func (c Clone) Target() (target objects.Set, lost []string, err error) {
	if err := c.checkServiceRange(); err != nil {
		return nil, nil, err
	}
	target = maps.Clone(c.Ours)
	uids := c.ownUIDs()
	for _, o := range c.Saved.Sorted() {
		switch owner := metav1.GetControllerOfNoCopy(o.Meta()); {
		case isLeftAlone(o) || isMirror(o) || identity.MatchString(o.Key):
		case c.isOwn(o) && o.Encrypted():
			if c.Theirs[o.Key] != nil && !bytes.Equal(c.Theirs[o.Key].Value, o.Value) {
				lost = append(lost, o.String())
			}
		case c.isOwn(o):
			if err := c.carryOver(o, target); err != nil {
				return nil, nil, fmt.Errorf("carrying over the changes to %s: %w", o, err)
			}
		case owner != nil && (uids[string(owner.UID)] != "" || ownPod.MatchString(o.Key)):
			// This cluster's controller makes its own.
		default:
			target[o.Key] = &objects.Object{Key: o.Key, Value: replaceUIDs(o, uids)}
		}
	}
	for key, o := range c.Theirs {
		if c.Saved[key] == nil && o.Resource() != pods && !isLeftAlone(o) && !identity.MatchString(key) {
			delete(target, key)
		}
	}
	return target, lost, nil
}

func (c Clone) checkServiceRange() error {
	const key = objects.Services + "/default/kubernetes"
	theirs, ours := objects.As[*corev1.Service](c.Saved[key]), objects.As[*corev1.Service](c.Ours[key])
	if theirs != nil && ours != nil && !slices.Equal(theirs.Spec.ClusterIPs, ours.Spec.ClusterIPs) {
		return fmt.Errorf("the snapshot's Services have addresses from %s on, and this cluster's from %s; "+
			"give it the snapshot's networking.serviceSubnet", theirs.Spec.ClusterIP, ours.Spec.ClusterIP)
	}
	return nil
}

// isOwn reports whether a saved object came with its cluster.
func (c Clone) isOwn(o *objects.Object) bool {
	theirs := c.Theirs[o.Key]
	switch {
	case adopted.MatchString(o.Key):
		return false
	case theirs != nil:
		return sameObject(theirs, o)
	}
	// Some come a moment after a create has ended.
	return c.Ours[o.Key] != nil && (c.Theirs == nil || bySystem(o))
}

// ownUIDs maps those of the other cluster's own objects to ours, or to themselves where this cluster has no such key.
func (c Clone) ownUIDs() map[string]string {
	uids := map[string]string{}
	for key, o := range c.Saved {
		if uid := string(o.Meta().UID); uid != "" && c.isOwn(o) {
			uids[uid] = uid
			if ours := c.Ours[key]; ours != nil && len(ours.Meta().UID) == len(uid) {
				uids[uid] = string(ours.Meta().UID)
			}
		}
	}
	return uids
}

var uidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// replaceUIDs needs no decoding, since all UIDs have one length.
func replaceUIDs(o *objects.Object, uids map[string]string) []byte {
	if len(o.Meta().OwnerReferences) == 0 && o.Resource() != "secrets" {
		return o.Value
	}
	return uidPattern.ReplaceAllFunc(o.Value, func(uid []byte) []byte {
		if ours := uids[string(uid)]; ours != "" {
			return []byte(ours)
		}
		return uid
	})
}

// carryOver makes in our object the changes that were made in theirs, but for those of its status.
func (c Clone) carryOver(saved *objects.Object, target objects.Set) error {
	theirs, ours := c.Theirs[saved.Key], c.Ours[saved.Key]
	if theirs == nil || ours == nil || bytes.Equal(theirs.Value, saved.Value) || isComputed(saved) {
		return nil
	}
	before, after, own := theirs.Decode(), saved.Decode(), ours.Decode()
	if before == nil || after == nil || own == nil {
		return nil
	}
	patch, err := strategicpatch.CreateTwoWayMergeMapPatch(settingsOf(before), settingsOf(after), own)
	if err != nil || len(patch) == 0 {
		return err
	}
	patchText, _ := json.Marshal(patch) // Both came from JSON.
	ownText, _ := json.Marshal(own)
	patchText = []byte(strings.ReplaceAll(string(patchText), c.TheirEndpoint, c.OurEndpoint))
	mergedText, err := strategicpatch.StrategicMergePatch(ownText, patchText, own)
	if err != nil {
		return err
	}
	merged, _, err := scheme.Codecs.UniversalDeserializer().Decode(mergedText, nil, nil)
	if err != nil {
		return err
	}
	if accessor, err := meta.Accessor(merged); err == nil && saved.Meta().Generation != theirs.Meta().Generation {
		accessor.SetGeneration(accessor.GetGeneration() + 1)
	}
	target[saved.Key], err = objects.New(saved.Key, merged)
	return err
}

// isComputed is true of what a controller keeps in line with other objects.
func isComputed(o *objects.Object) bool {
	return metav1.GetControllerOfNoCopy(o.Meta()) != nil || o.Resource() == objects.Endpoints
}

// settingsOf leaves out what the API server and controllers write.
func settingsOf(object runtime.Object) strategicpatch.JSONMap {
	if accessor, err := meta.Accessor(object); err == nil {
		accessor.SetManagedFields(nil)
		accessor.SetGeneration(0)
	}
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(object) // It is one of Kubernetes' own kinds.
	delete(fields, "status")
	return fields
}
