package protocol

import "slices"

// RenewalFile holds a node's [Renewal].
const RenewalFile = ConfigDir + "/renewal.json"

// Renewal is the input of install-renewal: which certificates a node renews, and how.
type Renewal struct {
	FormatVersion int `json:"formatVersion"`
	// Leaves are the certificates and kubeconfigs that Command renews. A node need not have all of them.
	Leaves []string `json:"leaves"`
	// SelfSigned are serving certificates that the agent renews before Command runs. Each has a ".key" beside it.
	SelfSigned []string `json:"selfSigned"`
	// Command also restarts what uses them, if that runs.
	Command []string `json:"command"`
	// Minute is when in each hour they are checked. It differs between control planes, so that one restarts at a time.
	Minute int `json:"minute"`
}

// Files returns all the certificates.
func (r Renewal) Files() []string { return slices.Concat(r.Leaves, r.SelfSigned) }
