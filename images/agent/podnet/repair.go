//go:build linux

package podnet

import (
	"errors"
	"log"
	"strings"
	"time"

	"github.com/kindlike/kindlike/images/agent/cni"
	"github.com/kindlike/kindlike/images/agent/sysctl"
	"github.com/kindlike/kindlike/images/agent/system"
)

const (
	// watchPeriod is how often the kernel is asked whether anything has changed.
	watchPeriod = time.Second
	// resyncPeriod is for what that does not show, such as a changed MTU.
	resyncPeriod = time.Minute
	// maxWatchPeriod bounds how far the checks are spaced out on a node with very many rules.
	maxWatchPeriod = 8 * time.Second
)

// repairForever puts back what a firewall's reload, a network manager or a person takes away.
func (p *networkPod) repairForever(watcher *changeWatcher) {
	var failures system.FailureLog
	var err error
	for synced := time.Now(); ; {
		began := time.Now()
		resync := err != nil || began.Sub(synced) > resyncPeriod
		if resync {
			synced = began
		}
		err = p.repair(watcher.firewallChanged() || resync, watcher.linksLost() || resync)
		failures.Note("repairing the pod network", err)
		time.Sleep(min(max(watchPeriod, 20*time.Since(began)), maxWatchPeriod))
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
	if err := p.detectLostRules(); err != nil || !p.rulesLost {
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

// detectLostRules must come before anything that writes the chains.
func (p *networkPod) detectLostRules() error {
	if !p.begun || p.rulesLost {
		return nil
	}
	intact, err := p.network.firewallIntact()
	p.rulesLost = err == nil && !intact
	return err
}

func restoreOthersRules() error {
	return errors.Join(restartKubeProxy(), cni.RestoreHostPorts())
}

// restartKubeProxy makes kube-proxy write all its rules now, and not in half a minute or, in some modes, an hour.
// A container that is removed, and not only stopped, is started again with no back-off.
func restartKubeProxy() error {
	running, err := system.Run("crictl", "ps", "--quiet",
		"--name=^kube-proxy$", "--label=io.kubernetes.pod.namespace=kube-system")
	for id := range strings.FieldsSeq(string(running)) {
		_, failure := system.Run("crictl", "rm", "--force", id)
		err = errors.Join(err, failure)
	}
	return err
}

// keepForwarding undoes a firewall's own sysctl settings.
func (n podNetwork) keepForwarding() (err error) {
	for _, f := range n.families() {
		if n.OnHost && sysctl.Kernel.Get(f.Forwarding) == "0" {
			err = errors.Join(err, sysctl.Kernel.Set(f.Forwarding, "1"))
		}
	}
	return err
}
