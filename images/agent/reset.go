//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// resetHost takes away what the ledger says is ours, and nothing else. It can be run again after a failure.
func resetHost(args []string) error {
	flags := flag.NewFlagSet("reset-host", flag.ContinueOnError)
	keep := flags.String("keep", "", "a directory to keep, with the claim on the host, for an install that follows")
	if err := flags.Parse(args); err != nil {
		return err
	}
	l, err := loadLedger()
	if err != nil {
		return err
	}
	// Without units, nothing was installed, or it has all been taken away.
	if len(l.Units) > 0 {
		for _, undo := range []func() error{l.stopEverything, l.unmountOurs, l.restoreSysctls, l.removeNetwork} {
			if err := undo(); err != nil {
				return err
			}
		}
	}
	kept := func(path string) bool { return *keep != "" && (within(path, *keep) || within(*keep, path)) }
	if err := l.removeFiles(kept); err != nil {
		return err
	}
	if _, err := run("", "systemctl", "daemon-reload"); err != nil {
		return err
	}
	for _, unit := range l.Units {
		_, _ = run("", "systemctl", "reset-failed", unit) // It fails for one that had not failed.
	}
	if *keep == "" {
		// The claim goes last, so that a reset that is cut off is found and finished.
		self, err := os.Executable()
		return errors.Join(err, removeWithinMount(self, nil), removeWithinMount(ownDir, mountPoints()))
	}
	for _, name := range entriesOf(ownDir) {
		if name != "host.json" && name != "ledger.json" {
			err = errors.Join(err, removeWithinMount(ownDir+"/"+name, mountPoints()))
		}
	}
	dropped := func(path string) bool { return !kept(path) }
	return errors.Join(err, writeJSON(ledgerFile, ledger{FormatVersion: 1, Made: slices.DeleteFunc(l.Made, dropped), Parents: slices.DeleteFunc(l.Parents, dropped)}))
}

func (l ledger) stopEverything() error {
	if err := stopUnit(l.Units[0]); err != nil {
		return err
	}
	// Pods outlive their containerd, and only it can take their networks down.
	if _, err := run("", "systemctl", "start", "containerd.service"); err == nil && have("crictl") {
		if _, err := run("", "crictl", "--timeout=1m", "rmp", "--all", "--force"); err != nil {
			log.Print(err)
		}
	}
	if l.SharedRuntime {
		images, err := listImages()
		if images = slices.DeleteFunc(images, func(name string) bool { return slices.Contains(l.Images, name) }); err == nil && len(images) > 0 {
			_, err = run("", "ctr", append([]string{"--namespace=k8s.io", "images", "remove", "--sync"}, images...)...)
		}
		if err != nil {
			return err
		}
	}
	for _, unit := range append(l.Units[1:], "kubepods.slice") {
		if err := stopUnit(unit); err != nil {
			return err
		}
	}
	return nil
}

func stopUnit(unit string) error {
	const notLoaded = 5
	_, err := run("", "systemctl", "stop", unit)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == notLoaded {
		return nil
	}
	return err
}

func have(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// restoreSysctls comes while kube-proxy's link still shows its mode.
func (l ledger) restoreSysctls() error {
	_, absent := net.InterfaceByName("kube-ipvs0")
	procSys.restore(l.Sysctls, absent == nil)
	return nil
}

func (l ledger) removeNetwork() (err error) {
	for _, device := range []string{wireGuardDevice, ipv4.tunnelDevice(), ipv6.tunnelDevice(), "kube-ipvs0"} {
		if _, absent := net.InterfaceByName(device); absent == nil {
			_, failure := run("", "ip", "link", "delete", device)
			err = errors.Join(err, failure)
		}
	}
	for _, f := range families() {
		_, failure := run("", "ip", f.ipFlag, "route", "flush", "protocol", routeProtocol)
		err = errors.Join(err, failure, f.removeChains(l.Chains))
	}
	return errors.Join(err, removeNftables(l.Nftables))
}

// families are those that the kernel has.
func families() []family {
	if exists("/proc/net/if_inet6") && have("ip6tables-save") {
		return []family{ipv4, ipv6}
	}
	return []family{ipv4}
}

func listChains() (chains []string, err error) {
	for _, f := range families() {
		saved, err := run("", f.iptables+"-save")
		if err != nil {
			return nil, err
		}
		var table string
		for line := range strings.Lines(string(saved)) {
			if name, found := strings.CutPrefix(line, "*"); found {
				table = strings.TrimSpace(name)
			} else if declared, found := strings.CutPrefix(line, ":"); found {
				chains = append(chains, fmt.Sprint(f.iptables, " ", table, " ", strings.Fields(declared)[0]))
			}
		}
	}
	return chains, nil
}

func (f family) removeChains(before []string) error {
	saved, err := run("", f.iptables+"-save")
	if err != nil {
		return err
	}
	_, err = run(removalScript(string(saved), func(table, chain string) bool {
		ours := slices.ContainsFunc([]string{"KUBE-", "KINDLIKE-", "CNI-"}, func(prefix string) bool { return strings.HasPrefix(chain, prefix) })
		return ours && !slices.Contains(before, fmt.Sprint(f.iptables, " ", table, " ", chain))
	}), f.iptables+"-restore", "--noflush", "--wait")
	return err
}

// removalScript deletes the chains that are ours, and the rules of others that jump to them.
func removalScript(saved string, ours func(table, chain string) bool) string {
	var script strings.Builder
	var table string
	var flushes, jumps, deletions []string
	for line := range strings.Lines(saved) {
		switch fields := strings.Fields(line); {
		case len(fields) == 0:
		case line[0] == '*':
			table, flushes, jumps, deletions = fields[0][1:], nil, nil, nil
		case line[0] == ':' && ours(table, fields[0][1:]):
			flushes, deletions = append(flushes, fields[0]+" - [0:0]\n"), append(deletions, "-X "+fields[0][1:]+"\n")
		case fields[0] == "-A" && len(fields) >= 4 && !ours(table, fields[1]) && fields[len(fields)-2] == "-j" && ours(table, fields[len(fields)-1]):
			jumps = append(jumps, "-D"+line[2:])
		case fields[0] == "COMMIT" && len(flushes) > 0:
			script.WriteString("*" + table + "\n" + strings.Join(slices.Concat(flushes, jumps, deletions), "") + "COMMIT\n")
		}
	}
	return script.String()
}
