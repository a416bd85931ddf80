//go:build linux

// Package policy enforces NetworkPolicies on a node's pods, with iptables alone.
package policy

import (
	"errors"
	"log"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/kindlike/kindlike/images/agent/cni"
	"github.com/kindlike/kindlike/images/agent/kubeapi"
	"github.com/kindlike/kindlike/images/agent/netfilter"
)

// reuseDelay is how long other nodes get to act on the news that an address has gone to another pod.
const reuseDelay = 500 * time.Millisecond

// cache is what the API says. A list is nil until it has been read, and while its watch is broken.
type cache struct {
	policies   []networkPolicy
	pods       []apiPod
	namespaces []kubeapi.Object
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

	// conflicts has the links whose address the other nodes took for another pod's. The time is when that ended.
	conflicts map[string]time.Time
	// owners are those of all addresses in the installed rules.
	owners owners
}

// sync brings the firewall in line with the cache. If again is set, a link waits only for time to pass.
func (e *enforcer) sync(c cache, now time.Time) (again bool, err error) {
	if c.policies == nil {
		// The rules stay as they are. If there are any, they hold new pods back.
		return false, nil
	}
	if len(c.policies) == 0 {
		e.owners = nil
		return false, e.eachTable(func(t *policyTable) error { return t.install(ruleset{}) })
	}
	if c.pods == nil || c.namespaces == nil || c.addresses == nil {
		return false, e.eachTable(func(t *policyTable) error { return t.holdNewLinks(e.subnets) })
	}
	return e.enforce(c, now)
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

func (e *enforcer) enforce(c cache, now time.Time) (again bool, err error) {
	links, err := cni.VethLinks()
	if err := errors.Join(err, e.eachTable((*policyTable).load)); err != nil {
		return false, err
	}
	sandboxes := cni.ReadSandboxes(e.resultsDir, links, e.subnets)
	byNode := c.published()
	own := ownersOf(sandboxes)
	if len(c.addresses) > 0 && !maps.Equal(byNode[e.node], own) {
		e.publish(own)
	}
	again = e.trackConflicts(sandboxes, c.endpoints(byNode), now)
	byNode[e.node] = own
	endpoints := c.endpoints(byNode)

	// A link of another kind, such as the node's own uplink, may have a name that begins like a pod's.
	admitted := slices.DeleteFunc(links, podLinkName.MatchString)
	var arrived []netip.Addr
	for _, s := range sandboxes {
		if _, conflict := e.conflicts[s.Link]; conflict || !e.knowsPoliciesOf(c, s) {
			continue
		}
		admitted = append(admitted, s.Link)
		if e.holds(s.Link) {
			arrived = append(arrived, s.Addresses...)
		}
	}
	forgetConnections(arrived)
	if err := e.eachTable(func(t *policyTable) error {
		return t.install(policyRules(t.family, e.subnets, e.node, c.policies, endpoints, admitted))
	}); err != nil {
		return false, err
	}
	forgetConnections(e.updateOwners(endpoints, arrived))
	return again, nil
}

// knowsPoliciesOf reports whether it is known which policies select a sandbox's pod.
func (e *enforcer) knowsPoliciesOf(c cache, s cni.Sandbox) bool {
	// The kubelet may hear of a pod's binding before we do.
	listed := slices.ContainsFunc(c.pods, func(p apiPod) bool {
		return p.sandboxUID() == s.PodUID && p.Spec.NodeName == e.node && p.onPodNetwork()
	})
	inNamespace := func(p networkPolicy) bool { return p.Metadata.Namespace == s.Namespace }
	return listed || !slices.ContainsFunc(c.policies, inNamespace)
}

func (e *enforcer) holds(link string) bool {
	return slices.ContainsFunc(e.tables, func(t *policyTable) bool { return !t.admits(link) })
}

// trackConflicts finds the new pods that other nodes would give another pod's rights, going by what they see.
// It reports whether one of them waits only for reuseDelay to pass.
func (e *enforcer) trackConflicts(sandboxes []cni.Sandbox, seenByOthers []endpoint, now time.Time) (waiting bool) {
	conflicts := map[string]time.Time{}
	for _, s := range sandboxes {
		if !e.holds(s.Link) {
			continue
		}
		ended, was := e.conflicts[s.Link]
		is := slices.ContainsFunc(seenByOthers, func(other endpoint) bool {
			return other.Spec.NodeName == e.node && other.sandboxUID() != s.PodUID && slices.Contains(s.Addresses, other.address)
		})
		switch {
		case is:
			conflicts[s.Link] = time.Time{}
		case was && ended.IsZero():
			conflicts[s.Link] = now
			waiting = true
		case was && now.Sub(ended) < reuseDelay:
			conflicts[s.Link] = ended
			waiting = true
		}
	}
	e.conflicts = conflicts
	return waiting
}

// updateOwners returns the addresses that pods have left since the last call, but for those of pods that just arrived.
func (e *enforcer) updateOwners(endpoints []endpoint, arrived []netip.Addr) (left []netip.Addr) {
	current := owners{}
	for _, each := range endpoints {
		current[each.address] = each.UID()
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
func forgetConnections(addresses []netip.Addr) {
	if err := netfilter.ForgetConnections(addresses); err != nil {
		log.Printf("deleting the tracked connections of %v: %v", addresses, err)
	}
}
