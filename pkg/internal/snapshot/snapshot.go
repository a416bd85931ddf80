// Package snapshot is how a cluster's state is stored: on the client under a name, and in a file.
//
// A snapshot is logical: the config, etcd's contents, the data of local volumes and the loaded images. It is no copy
// of the nodes' disks, so it does not depend on names, addresses, keys or the provider.
package snapshot

import (
	"context"
	"io"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// FormatVersion is the newest format that this kindlike knows.
const FormatVersion = 1

// Snapshot describes one snapshot. Its data is in blobs, which snapshots share.
type Snapshot struct {
	FormatVersion int       `json:"formatVersion"`
	Name          string    `json:"name"`
	Created       time.Time `json:"created"`
	// ClusterID is that of the cluster's record. It tells a reset from a clone.
	ClusterID         string `json:"clusterID"`
	KubernetesVersion string `json:"kubernetesVersion"`
	// Source is where that came from. Only a snapshot from before an upgrade has it, to tell the user the way back.
	Source string `json:"source,omitempty"`
	// Endpoint is the API's address as the cluster's nodes knew it.
	Endpoint string `json:"endpoint"`
	// Config has the cluster's name, its distribution and its nodes.
	Config *config.Cluster `json:"config"`

	State
	// Pristine has etcd's contents from before anything of the user's, which tell the cluster's own objects apart.
	// It is missing for a cluster that has no baseline.
	Pristine Blob    `json:"pristine,omitzero"`
	Images   []Image `json:"images,omitempty"`
}

// State is what a reset puts back.
type State struct {
	Nodes []Node `json:"nodes"`
	// Objects has etcd's contents, as package objects encodes them.
	Objects Blob     `json:"objects"`
	Volumes []Volume `json:"volumes,omitempty"`
}

// Node is one node that the cluster had.
type Node struct {
	// Name is the Node object's.
	Name string      `json:"name"`
	Role config.Role `json:"role"`
	// LabelsAndTaints are those that kindlike had given it.
	LabelsAndTaints record.LabelsAndTaints `json:"labelsAndTaints,omitzero"`
}

// Volume is the data of one local PersistentVolume.
type Volume struct {
	// Name is the PersistentVolume's.
	Name string `json:"name"`
	// Data is a tar archive of the volume's directory, with names that begin with "./".
	Data Blob `json:"data"`
}

// Image is one name of an image that was loaded into the nodes.
type Image struct {
	Name      string `json:"name"`
	MediaType string `json:"mediaType"`
	Manifest  Blob   `json:"manifest"`
	// Blobs are the config and the layers.
	Blobs []Blob `json:"blobs"`
}

// Blob is some bytes, named by their SHA-256.
type Blob struct {
	Digest digest.Digest `json:"digest"`
	Size   int64         `json:"size"`
}

// Reader gives the blobs of one snapshot.
type Reader interface {
	// ReadBlob writes a blob to w. It fails at the end if the bytes are not the blob's.
	ReadBlob(ctx context.Context, blob Blob, w io.Writer) error
}

// Writer takes the blobs of one snapshot.
type Writer interface {
	// WriteBlob stores what fill writes.
	WriteBlob(ctx context.Context, fill func(io.Writer) error) (Blob, error)
}
