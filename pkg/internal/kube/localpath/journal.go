package localpath

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// A volume's node cannot be changed, so its object is deleted and recreated. A ConfigMap holds the
// intent from before the copy until after that, so that any later command can finish it or roll it back.
const (
	journalLabel   = "kindlike/moving-volume"
	journalKey     = "entry.json"
	journalVersion = 2
	// journalKeyV1 has only the new object. It was written once the copy was complete.
	journalKeyV1 = "volume.json"
)

// IsJournal reports whether a ConfigMap is that of a move or a discard that has begun.
func IsJournal(meta *metav1.ObjectMeta) bool { return meta.Labels[journalLabel] != "" }

// entry is one move or discard that has begun.
type entry struct {
	FormatVersion int `json:"formatVersion"`
	// Volume is the new object, or for a discard, the old one.
	Volume *corev1.PersistentVolume `json:"volume"`
	// From is the Node that the volume was on. Without one, there is no copy to roll back.
	From string `json:"from,omitempty"`
	// Shared is set if both nodes have the very same directory, which must then be left alone.
	Shared bool `json:"shared,omitempty"`
	Copied bool `json:"copied,omitempty"`

	Discard bool `json:"discard,omitempty"`
	// Claim takes the place of a discarded volume's.
	Claim *corev1.PersistentVolumeClaim `json:"claim,omitempty"`
}

// committed reports whether a move has to go forward, given the volume's object now, or nil.
// Until the old object is gone, pods may have written to the original since it was copied.
func (e entry) committed(current *corev1.PersistentVolume) bool {
	return e.Copied && (current == nil || e.arrived(current) || (e.From == "" && current.DeletionTimestamp != nil))
}

func (e entry) arrived(current *corev1.PersistentVolume) bool {
	place := placeOf(current)
	return place != nil && *place == *placeOf(e.Volume) && current.DeletionTimestamp == nil
}

func (e entry) name() string { return "kindlike-moving-" + e.Volume.Name }

func (e entry) write(ctx context.Context, api *kube.Client) error {
	e.FormatVersion = journalVersion
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	object := corev1apply.ConfigMap(e.name(), metav1.NamespaceSystem).
		WithLabels(map[string]string{journalLabel: "true"}).WithData(map[string]string{journalKey: string(data)})
	return kube.Retry(ctx, func() error {
		_, err := api.ConfigMaps(metav1.NamespaceSystem).Apply(ctx, object, kube.ApplyOptions)
		return err
	})
}

func (e entry) erase(ctx context.Context, api *kube.Client) error {
	return kube.IgnoreMissing(api.ConfigMaps(metav1.NamespaceSystem).Delete(ctx, e.name(), metav1.DeleteOptions{}))
}

func readJournal(ctx context.Context, api *kube.Client) (entries []entry, err error) {
	list, err := api.ConfigMaps(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: journalLabel})
	if err != nil {
		return nil, err
	}
	for _, object := range list.Items {
		e, err := parseEntry(object)
		if err != nil {
			return nil, retry.Permanent(err)
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func parseEntry(object corev1.ConfigMap) (e entry, err error) {
	what := "the ConfigMap kube-system/" + object.Name
	if data, found := object.Data[journalKey]; found {
		e, err = format.Decode[entry](what, []byte(data), journalVersion)
	} else {
		e.Copied = true
		err = json.Unmarshal([]byte(object.Data[journalKeyV1]), &e.Volume)
	}
	if !format.IsTooNew(err) && (err != nil || e.Volume == nil || (!e.Discard && placeOf(e.Volume) == nil)) {
		return e, fmt.Errorf("%s is damaged; delete it", what)
	}
	return e, err
}
