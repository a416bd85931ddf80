package protocol

// Files in the containers that run the agent beside a cluster's nodes.
const (
	// BackendsFile lists the API load balancer's backends, one address and port a line.
	BackendsFile = ConfigDir + "/backends"
	// ServedSuffix makes of that file's name the marker that an API server has answered before.
	ServedSuffix = ".served"
	// CredentialsDir has a Service proxy's ca.crt and token.
	CredentialsDir = ConfigDir + "/api"
)

// Variables that the agent reads.
const (
	// ExtraAddressVariable has the address to add, on a network where the engine assigns no fixed ones.
	ExtraAddressVariable = "KINDLIKE_EXTRA_ADDRESS"
	// HostVariable has what the API load balancer's DNS server answers for the engine's host.
	HostVariable = "KINDLIKE_HOST"
	// EndpointVariable has the API's host and port.
	EndpointVariable = "CONTROL_PLANE_ENDPOINT"
)
