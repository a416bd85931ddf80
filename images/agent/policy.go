//go:build linux

package main

import (
	"errors"
	"log"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// reuseDelay is how long other nodes get to act on the news that an address has gone to another pod.
const reuseDelay = 500 * time.Millisecond

// world is what the API says. A list is nil until it has been read, and while its watch is broken.
type world struct {
	policies   []networkPolicy
	pods       []apiPod
	namespaces []object
	addresses  []apiConfigMap
}

// enforcer keeps a node's firewall in step with the cluster's NetworkPolicies.
type enforcer struct {
	node       string
	subnets    []netip.Prefix
	resultsDir string
	tables     []*policyTable
	// publish tells the other nodes this node's addresses. It does not wait.
	publish func(owners)

	// disputed has the links whose address the other nodes took for another pod's. The time is when that ended.
	disputed map[string]time.Time
	// owners are those of all addresses in the installed rules.
	owners owners
}

// sync brings the firewall in line with the world. If again is set, a link waits only for time to pass.
func (e *enforcer) sync(w world, now time.Time) (again bool, err error) {
	if w.policies == nil {
		// The rules stay as they are. If there are any, they hold new pods back.
		return false, nil
	}
	if len(w.policies) == 0 {
		e.owners = nil
		return false, e.eachTable(func(t *policyTable) error { return t.install(ruleset{}) })
	}
	if w.pods == nil || w.namespaces == nil || w.addresses == nil {
		return false, e.eachTable(func(t *policyTable) error { return t.holdNewLinks(e.subnets) })
	}
	return e.enforce(w, now)
}

func (e *enforcer) eachTable(do func(*policyTable) error) (err error) {
	for _, table := range e.tables {
		err = errors.Join(err, do(table))
	}
	return err
}

func (e *enforcer) restoreLostRules() (lost bool, err error) {
	err = e.eachTable(func(t *policyTable) error {
		lostHere, err := t.restore()
		lost = lost || lostHere
		return err
	})
	return lost, err
}

func (e *enforcer) enforce(w world, now time.Time) (again bool, err error) {
	links, err := vethLinks()
	if err := errors.Join(err, e.eachTable((*policyTable).load)); err != nil {
		return false, err
	}
	sandboxes := readSandboxes(e.resultsDir, links, e.subnets)
	byNode, own := w.published(), ownersOf(sandboxes)
	if len(w.addresses) > 0 && !maps.Equal(byNode[e.node], own) {
		e.publish(own)
	}
	again = e.noteDisputes(sandboxes, w.endpoints(byNode), now)
	byNode[e.node] = own
	endpoints := w.endpoints(byNode)

	// A link of another kind, such as the node's own uplink, may have a name that begins like a pod's.
	admitted := slices.DeleteFunc(links, podLinkName.MatchString)
	var arrived []netip.Addr
	for _, s := range sandboxes {
		if _, disputed := e.disputed[s.link]; disputed || !e.canJudge(w, s) {
			continue
		}
		admitted = append(admitted, s.link)
		if e.holds(s.link) {
			arrived = append(arrived, s.addresses...)
		}
	}
	e.forgetConnections(arrived)
	if err := e.eachTable(func(t *policyTable) error {
		return t.install(policyRules(t.family, e.subnets, e.node, w.policies, endpoints, admitted))
	}); err != nil {
		return false, err
	}
	e.forgetConnections(e.noteOwners(endpoints, arrived))
	return again, nil
}

// canJudge reports whether it is known which policies select a sandbox's pod.
func (e *enforcer) canJudge(w world, s sandbox) bool {
	// The kubelet may hear of a pod's binding before we do.
	listed := slices.ContainsFunc(w.pods, func(p apiPod) bool {
		return p.sandboxUID() == s.podUID && p.Spec.NodeName == e.node && p.onPodNetwork()
	})
	return listed || !slices.ContainsFunc(w.policies, func(p networkPolicy) bool { return p.Metadata.Namespace == s.namespace })
}

func (e *enforcer) holds(link string) bool {
	return slices.ContainsFunc(e.tables, func(t *policyTable) bool { return !t.admits(link) })
}

// noteDisputes finds the new pods that other nodes would give another pod's rights, going by what they see.
// It reports whether one of them waits only for reuseDelay to pass.
func (e *enforcer) noteDisputes(sandboxes []sandbox, seenByOthers []endpoint, now time.Time) (waiting bool) {
	disputed := map[string]time.Time{}
	for _, s := range sandboxes {
		if !e.holds(s.link) {
			continue
		}
		ended, was := e.disputed[s.link]
		is := slices.ContainsFunc(seenByOthers, func(other endpoint) bool {
			return other.Spec.NodeName == e.node && other.sandboxUID() != s.podUID && slices.Contains(s.addresses, other.address)
		})
		switch {
		case is:
			disputed[s.link] = time.Time{}
		case was && ended.IsZero():
			disputed[s.link], waiting = now, true
		case was && now.Sub(ended) < reuseDelay:
			disputed[s.link], waiting = ended, true
		}
	}
	e.disputed = disputed
	return waiting
}

// noteOwners returns the addresses that pods have left since the last call, but for those of pods that just arrived.
func (e *enforcer) noteOwners(endpoints []endpoint, arrived []netip.Addr) (left []netip.Addr) {
	current := owners{}
	for _, each := range endpoints {
		current[each.address] = each.uid()
	}
	for address, uid := range e.owners {
		if current[address] != uid && !slices.Contains(arrived, address) {
			left = append(left, address)
		}
	}
	e.owners = current
	return left
}

// forgetConnections only logs a failure, since a kernel that cannot do it must still run pods.
func (*enforcer) forgetConnections(addresses []netip.Addr) {
	if err := forgetConnections(addresses); err != nil {
		log.Printf("deleting the tracked connections of %v: %v", addresses, err)
	}
}
