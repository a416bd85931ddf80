package rewind

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"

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
var identity = regexp.MustCompile(`^(certificatesigningrequests/|podcertificaterequests/|` +
	`clustertrustbundles/kubernetes\.io:|` +
	`secrets/kube-system/(bootstrap-token-|kubeadm-certs$|kindlike-metrics-server$)|` +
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
		// An add-on that came after the create is no object of the user's: this cluster's config decides about it.
		lateAddon := isOfAddon(o) && (c.Theirs[o.Key] == nil || !sameObject(c.Theirs[o.Key], o))
		if isLeftAlone(o) || isMirror(o) || identity.MatchString(o.Key) || lateAddon {
			continue
		}
		switch own := c.isOwn(o); {
		case own && c.isLost(o):
			lost = append(lost, o.String())
		case own:
			err = c.carryOver(o, target)
		case !isMadeForOwn(o, uids):
			target[o.Key], err = c.copyOf(o, uids)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("carrying over %s: %w", o, err)
		}
	}
	c.carryOverDeletions(target)
	return target, lost, nil
}

// isLost is true of changes to an own object that cannot be merged, since it is encrypted or of a custom kind.
func (c Clone) isLost(saved *objects.Object) bool {
	theirs := c.Theirs[saved.Key]
	if theirs == nil || bytes.Equal(theirs.Value, saved.Value) {
		return false
	}
	return saved.Encrypted() || (saved.Meta().Generation != theirs.Meta().Generation && saved.Decode() == nil)
}

// isMadeForOwn is true of the dependents of the cluster's own objects. This cluster's controllers make their own.
func isMadeForOwn(o *objects.Object, uids map[string]string) bool {
	owner := metav1.GetControllerOfNoCopy(o.Meta())
	return owner != nil && (uids[string(owner.UID)] != "" || ownPod.MatchString(o.Key))
}

// copyOf returns a user's object as this cluster is to have it.
func (c Clone) copyOf(o *objects.Object, uids map[string]string) (*objects.Object, error) {
	copied := &objects.Object{Key: o.Key, Value: replaceUIDs(o, uids)}
	if o.Meta().Annotations[corev1.ServiceAccountNameKey] != "" {
		secret := objects.As[*corev1.Secret](copied)
		if secret != nil && secret.Type == corev1.SecretTypeServiceAccountToken {
			// The controller manager fills these in.
			delete(secret.Data, corev1.ServiceAccountTokenKey)
			delete(secret.Data, corev1.ServiceAccountRootCAKey)
			return objects.New(o.Key, secret)
		}
	}
	if c.Ours[o.Key] == nil || !bytes.Contains(o.Value, []byte(c.TheirEndpoint)) {
		return copied, nil
	}
	// The user has replaced one of the cluster's own objects.
	decoded := copied.Decode()
	if decoded == nil {
		return copied, nil
	}
	return fromJSON(o.Key, c.withOurEndpoint(decoded))
}

// withOurEndpoint returns one of Kubernetes' own kinds, or a patch for one, as JSON.
func (c Clone) withOurEndpoint(value any) []byte {
	text, _ := json.Marshal(value) // It came from the API.
	if c.TheirEndpoint == "" {
		return text
	}
	return bytes.ReplaceAll(text, []byte(c.TheirEndpoint), []byte(c.OurEndpoint))
}

// fromJSON encodes one of Kubernetes' own kinds as the API server would.
func fromJSON(key string, text []byte) (*objects.Object, error) {
	decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode(text, nil, nil)
	if err != nil {
		return nil, err
	}
	return objects.New(key, decoded)
}

// carryOverDeletions removes our objects whose counterparts were deleted, and what depends on them.
func (c Clone) carryOverDeletions(target objects.Set) {
	kept := map[string]bool{}
	for _, o := range c.Saved {
		kept[addonOf(o)] = true
	}
	for key, o := range c.Theirs {
		// This cluster's config also decides about an add-on that the other has removed.
		if isOfAddon(o) && !kept[addonOf(o)] {
			continue
		}
		// Dependents come and go, and ours go only with their owners.
		isDependent := ownerIn(c.Theirs, o) != nil || o.Resource() == pods
		if c.Saved[key] == nil && !isDependent && !isLeftAlone(o) && !identity.MatchString(key) {
			delete(target, key)
		}
	}
	// Owners come before their dependents.
	for _, o := range slices.Concat(c.Ours.Of("replicasets"), c.Ours.Sorted()) {
		namespace := "namespaces/" + o.Namespace()
		lostNamespace := c.Ours[namespace] != nil && target[namespace] == nil
		lostOwner := ownerIn(c.Ours, o) != nil && ownerIn(target, o) == nil
		if target[o.Key] == o && (lostNamespace || lostOwner) {
			delete(target, o.Key)
		}
	}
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
	case o.Resource() == objects.CRDs && c.Ours[o.Key] == nil:
		// It came with an add-on that this cluster lacks, and the user's objects need it.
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
	if accessor, err := meta.Accessor(own); err == nil && saved.Meta().Generation != theirs.Meta().Generation {
		accessor.SetGeneration(accessor.GetGeneration() + 1)
	}
	ownText, _ := json.Marshal(own) // It came from the API.
	merged, err := strategicpatch.StrategicMergePatch(ownText, c.withOurEndpoint(patch), own)
	if err == nil {
		target[saved.Key], err = fromJSON(saved.Key, merged)
	}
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
