package ssh

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// These are the faults that a test host, which is a container, cannot be given.
func TestFaultsOfOtherMachines(t *testing.T) {
	f := parseFacts("arch riscv64\ncpus 1\nmemory-kb 1048576\nfree-kb 1024\nfree-percent 14\nswap /dev/sda2\n" +
		"nameserver 127.0.0.1\ncgroup cpu\ncgroup cpuset\ncgroup pids\nmodule overlay\n")
	var v findings
	v.checkSystem(f, new(config.Cluster).WithDefaults(), node.VXLAN)
	needs := node.HostRequirements{ControlPlaneCPUs: 2, MemoryMB: map[config.Role]int{config.ControlPlane: 1700}}
	v.checkSize(f, needs, config.ControlPlane)
	got := strings.Join(append(v.problems, v.warnings...), "\n")
	for _, want := range []string{
		"does not run systemd", "architecture is riscv64", "controllers memory;", "modules veth, nf_conntrack, vxlan;",
		"14% of its disk", "has 1 processor", "1024 MiB of memory", "1 MiB of disk", "names 127.0.0.1", "has swap",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}

func TestSnapshotterSuitsTheFilesystem(t *testing.T) {
	for filesystem, want := range map[string]string{"zfs": "native", "ext2/ext3": "overlayfs", "xfs": "overlayfs"} {
		f := parseFacts("filesystem " + filesystem + "\nfilesystem zfs\n")
		if got := ownRuntime(f, &config.Cluster{}).Snapshotter; got != want {
			t.Errorf("%s: got %s", filesystem, got)
		}
	}
}

func TestHostsBehindTheSameNATAddressOrWithAWrongClock(t *testing.T) {
	var members []*member
	for i, name := range []string{"a", "b", "c"} {
		text := fmt.Sprintf("hostname %s\nuplink eth0\naddress eth0 10.0.2.15/24\naddress eth1 192.0.2.%d/24", name, i+1)
		s := &setup{desired: &config.Node{}, facts: parseFacts(text)}
		if name == "c" {
			s.desired.Address, s.facts.ahead = "192.0.2.3", time.Minute
		}
		var err error
		s.addresses, err = s.facts.addresses(*s.desired, config.IPv4)
		if err != nil {
			t.Fatal(err)
		}
		members = append(members, &member{remote: &remote{target: config.SSH{Host: name}}, setup: s})
	}
	compareHosts(members)
	for i, want := range []string{"", "it has the same address as a, 10.0.2.15", "its clock is 1m0s off"} {
		got := members[i].setup.problems
		if len(got) != min(len(want), 1) || !strings.HasPrefix(strings.Join(got, ""), want) {
			t.Errorf("host %d: got %q", i, got)
		}
	}
}

func TestDockersContainerdIsRefused(t *testing.T) {
	var v findings
	f := parseFacts("binary containerd\ncontainerd-version v2.1.5\ncontainerd-active yes\n" +
		"containerd-config disabled_plugins = ['io.containerd.grpc.v1.cri']\n")
	v.chooseRuntime(f, &config.Cluster{}, config.Node{})
	if len(v.problems) != 1 || !strings.Contains(v.problems[0], "CRI turned off") {
		t.Errorf("got %q", v.problems)
	}
}
