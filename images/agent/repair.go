//go:build linux

package main

import (
	"errors"
	"log"
	"strings"
	"time"
)

const (
	// watchPeriod is how often the kernel is asked whether anything has changed.
	watchPeriod = time.Second
	// resyncPeriod is for what that does not show, such as a changed MTU.
	resyncPeriod = time.Minute
	// longestPause bounds how far the checks are spaced out on a node with very many rules.
	longestPause = 8 * time.Second
)

// repairForever puts back what a firewall's reload, a network manager or a person takes away.
func (p *networkPod) repairForever(watcher *changeWatcher) {
	var failures failureLog
	var err error
	for synced := time.Now(); ; {
		began := time.Now()
		resync := err != nil || began.Sub(synced) > resyncPeriod
		if resync {
			synced = began
		}
		err = p.repair(watcher.firewallChanged() || resync, watcher.linksLost() || resync)
		failures.note("repairing the pod network", err)
		time.Sleep(min(max(watchPeriod, 20*time.Since(began)), longestPause))
	}
}

func (p *networkPod) repair(firewall, links bool) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.begun {
		return nil
	}
	err = p.network.keepForwarding()
	if firewall {
		p.verifyPolicies()
		err = errors.Join(err, p.repairFirewall())
	}
	if links {
		err = errors.Join(err, p.network.applyLinks(p.devices...))
	}
	return err
}

// repairFirewall takes the loss of our rules as a sign that those of kube-proxy and of host ports went with them.
func (p *networkPod) repairFirewall() error {
	if err := p.noteLostRules(); err != nil || !p.rulesLost {
		return err
	}
	log.Print("firewall rules were removed; putting them back")
	if err := p.network.applyFirewall(); err != nil {
		return err
	}
	// Once only, or a failure would keep kube-proxy from ever running.
	p.rulesLost = false
	return p.restoreOthers()
}

// noteLostRules must come before anything that writes the chains.
func (p *networkPod) noteLostRules() error {
	if !p.begun || p.rulesLost {
		return nil
	}
	intact, err := p.network.firewallIntact()
	p.rulesLost = err == nil && !intact
	return err
}

func restoreOthersRules() error {
	return errors.Join(restartKubeProxy(), restoreHostPorts(cniResultsDir, portmapPlugin()))
}

// restartKubeProxy has it write all its rules. By itself it would notice after half a minute, and in some modes an hour.
// A container that is removed, and not only stopped, is started again with no back-off.
func restartKubeProxy() error {
	running, err := run("", "crictl", "ps", "--quiet", "--name=^kube-proxy$", "--label=io.kubernetes.pod.namespace=kube-system")
	for id := range strings.FieldsSeq(string(running)) {
		_, failure := run("", "crictl", "rm", "--force", id)
		err = errors.Join(err, failure)
	}
	return err
}

// keepForwarding undoes a firewall's own sysctl settings.
func (n podNetwork) keepForwarding() (err error) {
	for _, f := range n.families() {
		if n.OnHost && procSys.get(f.forwarding) == "0" {
			err = errors.Join(err, procSys.set(f.forwarding, "1"))
		}
	}
	return err
}
