package provider

import (
	"context"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/software"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// Updater changes the software of a machine that is in a cluster, in place. The machine must be running.
type Updater interface {
	// Installed says what the machine has now. Its Source is empty if the machine does not show that.
	Installed(context.Context) (ResolvedImage, error)
	// FetchUpgrade gets a bundle, which may take long. It changes nothing, and is not safe for concurrent use.
	FetchUpgrade(ctx context.Context, from ResolvedImage, to nodeimage.Request, r node.HostRequirements) (Upgrade, error)
	// Runtime says how a config's settings reach the machine's containerd.
	Runtime(context.Context) (Runtime, error)
	// PutAgent gives the machine the agent that goes with this kindlike. Agents that run stay as they are.
	PutAgent(context.Context) error
	// Claim comes before paths are made that the install did not make, so that they go with the node.
	Claim(ctx context.Context, paths ...string) error
}

// Upgrade is another Kubernetes for one machine.
type Upgrade struct {
	// ResolvedImage is what the machine will have.
	ResolvedImage
	// Stage imports the images, and puts the binaries in the version's staging directory. Install renames those into
	// place, and removes the directory. Each may be repeated.
	Stage, Install func(context.Context) error
}

// NewUpgrade returns the upgrade of a machine that has one image, to a bundle from a source.
func NewUpgrade(n node.Node, from ResolvedImage, to software.Upgrade, source string) Upgrade {
	from.Version, from.Images, from.Source = to.Version, to.Bundle.Images, source
	return Upgrade{
		ResolvedImage: from,
		Stage:         func(ctx context.Context) error { return to.Stage(ctx, n) },
		Install:       func(ctx context.Context) error { return to.Install(ctx, n) },
	}
}

// Runtime is a machine's containerd.
type Runtime struct {
	// BaseConfig is the config that patches apply to. It is nil for a host's own containerd, which is left as it is.
	BaseConfig []byte
	// RegistryDir is where it finds the registries' settings. It is empty if it looks nowhere.
	RegistryDir string
	// Environment, if set, returns the files that give its service the variables that a config calls for.
	Environment func(*config.Cluster) []tarstream.File
}
