package node

// Capabilities describe a provider's machines. Code outside a provider goes by these, and never by its name.
// The zero value is a host that belongs to the user.
type Capabilities struct {
	// ProvisionsMachines is set if the provider makes the machines, and destroys them with the cluster.
	// Otherwise the user names each one, and it holds more than the cluster.
	ProvisionsMachines bool
	// NodeImages is set if machines boot from a node image, which has kind's paths and units.
	// Otherwise a bundle is installed on them.
	NodeImages bool
	// SharedKernel is set if the machines share one kernel, its CPUs and its disk with other work.
	SharedKernel bool
	// PrivateNetwork is set if the machines are on one link with no outside neighbours.
	// Otherwise pods' traffic is tunnelled, guarded and probed.
	PrivateNetwork bool
	// PowersOff is set if a stop ends the whole machine, and what is on a tmpfs. Otherwise only Kubernetes stops.
	PowersOff bool
	// PublishesAPI is set if the provider gives clients one address for the API, whichever control planes work.
	PublishesAPI bool
}
