// Package record is the description of a cluster that each of its nodes keeps, so that
// any client can learn about the cluster from any node.
package record

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

const (
	// Path is where a node keeps the record.
	Path = "/etc/kindlike/cluster.json"
	// FormatVersion is the newest format that this version of kindlike knows.
	FormatVersion = 2
)

// Record describes a cluster. It holds no secret of ours and no env, but the user's patches may hold
// secrets, so only root reads it.
type Record struct {
	FormatVersion int `json:"formatVersion"`
	// ID tells two clusters of one name apart.
	ID string `json:"id,omitempty"`
	// Generation rises with each change. A node that was stopped has missed some, so the highest counts.
	Generation   int    `json:"generation"`
	Provider     string `json:"provider"`
	Distribution string `json:"distribution"`
	// KubernetesVersion is that of nodes that join. It rises when the last control plane has been upgraded.
	KubernetesVersion string `json:"kubernetesVersion"`
	// Source is where that comes from. In containers it is their image, and this is empty until the first upgrade.
	Source string `json:"source,omitempty"`
	// ExternalEtcd is set if a patch has the cluster use an etcd that is not on its nodes.
	ExternalEtcd bool `json:"externalEtcd,omitempty"`
	// CreateTimeoutSeconds is what the control planes' leases and probes follow. Format version 1 lacks it.
	CreateTimeoutSeconds int `json:"createTimeoutSeconds,omitempty"`
	// PatchRules are those that the cluster was made under. Nodes that join follow them, to match their peers.
	PatchRules PatchRules `json:"patchRules,omitempty"`
	// Updated is set once an upgrade or a change of settings has rewritten the cluster's own objects.
	Updated  bool      `json:"updated,omitempty"`
	Upgrade  *Upgrade  `json:"upgrade,omitempty"`
	Recovery *Recovery `json:"recovery,omitempty"`
	// Config has the settings of the whole cluster, and no nodes.
	Config *config.Cluster `json:"config"`
	// Addons are those that have been installed, or begun. One that Config lacks is being removed.
	Addons map[config.Addon]Addon `json:"addons,omitempty"`
	// InitNode is the first control plane. Some of its patches hold for the whole cluster, also after it is gone.
	InitNode config.Node `json:"founder"`
	Nodes    []Node      `json:"nodes"`
}

// PatchRules is a version of the rules by which kubeadm patches are applied.
type PatchRules int

const (
	// OriginalPatchRules convert merge patches for v1beta2 and older, and let a null delete certSANs and
	// all of a component's flags. Format version 1 implies them.
	OriginalPatchRules PatchRules = 0
	// CurrentPatchRules are those of a new cluster.
	CurrentPatchRules PatchRules = 1
)

// Phase says how far in the cluster a node is.
type Phase string

// The phases. A node that stays in the first or the last was left there by a run that was cut off.
const (
	Joining Phase = "joining"
	Member  Phase = "member"
	Leaving Phase = "leaving"
)

// Node is one node of the cluster.
type Node struct {
	// Config has its name set. Its Env is not stored: see [Node.HasEnv].
	Config config.Node `json:"config"`
	// EnvHash is set by [Write] and [Read] for a node that has env. Format version 1 has the values in its place.
	EnvHash EnvHash `json:"envHash,omitzero"`
	Phase   Phase   `json:"phase"`
	// KubernetesName is the Node object's name, which a patch can make differ from the machine's.
	KubernetesName string `json:"kubernetesName"`
	// Hostname is the machine's own, by which leases name it.
	Hostname  string         `json:"hostname,omitempty"`
	Addresses node.Addresses `json:"addresses"`
	// LabelsAndTaints are those that kindlike gave the Node, and so may take away.
	LabelsAndTaints LabelsAndTaints `json:"marks,omitzero"`
	// Reconfiguring is set while the node may have other settings than the record.
	Reconfiguring *Reconfiguring `json:"reconfiguring,omitempty"`
}

// LabelsAndTaints are those of one Node.
type LabelsAndTaints struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []config.Taint    `json:"taints,omitempty"`
}

// Find returns the node with a name, or nil.
func (r Record) Find(name string) *Node {
	for i := range r.Nodes {
		if r.Nodes[i].Config.Name == name {
			return &r.Nodes[i]
		}
	}
	return nil
}

// Members returns the cluster's config, with the nodes that have joined.
func (r Record) Members() *config.Cluster {
	current := *r.Config
	current.Nodes = nil
	for _, n := range r.Nodes {
		if n.Phase == Member {
			current.Nodes = append(current.Nodes, n.Config)
		}
	}
	return &current
}

// With returns a copy of r in which nodes take the place of those with their names, or are added.
func (r Record) With(nodes ...Node) Record {
	r.Nodes = slices.Clone(r.Nodes)
	for _, n := range nodes {
		if old := r.Find(n.Config.Name); old != nil {
			*old = n
		} else {
			r.Nodes = append(r.Nodes, n)
		}
	}
	return r
}

// InPhase returns a copy of r in which the named nodes are in a phase.
func (r Record) InPhase(phase Phase, names ...string) Record {
	r.Nodes = slices.Clone(r.Nodes)
	for _, name := range names {
		if n := r.Find(name); n != nil {
			n.Phase = phase
		}
	}
	return r
}

// Without returns a copy of r that lacks the named nodes.
func (r Record) Without(names ...string) Record {
	r.Nodes = slices.DeleteFunc(slices.Clone(r.Nodes), func(n Node) bool { return slices.Contains(names, n.Config.Name) })
	if r.Upgrade != nil {
		r.Upgrade = r.Upgrade.Past(names...)
	}
	return r
}

// Pick returns the record that counts among those of a cluster's machines: the one of the highest generation.
// conflicts marks those of another cluster with the same name. The first that was ever changed decides which is ours.
func Pick(records []Record) (newest Record, conflicts []bool) {
	conflicts = make([]bool, len(records))
	for i, own := range records {
		conflicts[i] = own.ID != newest.ID && own.Generation > 1 && newest.Generation > 1
		if !conflicts[i] && own.Generation > newest.Generation {
			newest = own
		}
	}
	return newest, conflicts
}

func (r Record) encode() ([]byte, error) {
	r.FormatVersion = FormatVersion
	return json.MarshalIndent(r.withoutEnv(), "", "  ")
}

// Write stores r on a node, in the current format.
func Write(ctx context.Context, n node.Node, r Record) error {
	data, err := r.encode()
	if err != nil {
		return err
	}
	return node.ReplaceFile(ctx, n, tarstream.File{Path: Path, Mode: 0o600, Data: append(data, '\n')})
}

// Read loads a node's record. A node that has none gives an error that wraps fs.ErrNotExist.
func Read(ctx context.Context, n node.Node) (Record, error) {
	data, err := n.ReadFile(ctx, Path)
	if err != nil {
		return Record{}, err
	}
	return parse(data, n.Name())
}

func parse(data []byte, nodeName string) (Record, error) {
	r, err := format.Decode[Record](Path+" on node "+nodeName, data, FormatVersion)
	if err != nil {
		return Record{}, err
	}
	if r.Config == nil || r.Generation == 0 {
		return Record{}, fmt.Errorf("%s on node %s is damaged: it lacks the config or the generation", Path, nodeName)
	}
	return r.withoutEnv(), nil
}
