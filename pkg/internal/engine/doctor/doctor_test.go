package doctor

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/system"
	"github.com/docker/go-units"

	"github.com/kindlike/kindlike/pkg/internal/secret"
)

func route(to, device string) Route {
	return Route{To: netip.MustParsePrefix(to), Device: device, Bridge: device == "br-1"}
}

func healthy() Facts {
	return Facts{
		Desired: Size{ControlPlanes: 1},
		Engine: system.Info{
			MemoryLimit: true, PidsLimit: true, CPUShares: true, CPUSet: true, MemTotal: 8 * units.GiB,
		},
		Kernel: Kernel{
			InotifyInstances: 128, InotifyWatches: 65536, FilesOpen: 1000, FilesMax: 1 << 20,
			FreeMemory: 4 * units.GiB, FreeDisk: 50 * units.GiB,
		},
		Network: "kind", Subnet: netip.MustParsePrefix("172.18.0.0/16"),
		ClusterSubnets: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")},
		Routes: []Route{
			route("0.0.0.0/1", "tun0"), route("10.0.0.0/8", "tun0"),
			route("172.18.0.0/16", "br-1"), route("192.168.1.0/24", "eth0"),
		},
		Proxies: []secret.Value{secret.New("proxy.example:3128")},
	}
}

func routed(to string) func(*Facts) {
	return func(f *Facts) { f.Routes = append([]Route{route(to, "tun0")}, f.Routes...) }
}

func proxied(url string) func(*Facts) {
	return func(f *Facts) { f.Proxies = []secret.Value{secret.New(url)} }
}

func TestEachTroubleIsFoundAloneWithItsRemedy(t *testing.T) {
	for name, test := range map[string]struct {
		change  func(*Facts)
		check   string
		verdict Verdict
		remedy  string
	}{
		"none": {func(*Facts) {}, "", OK, ""},
		"a fourth cluster": {
			func(f *Facts) { f.Running = Size{3, 3} },
			"inotify", Problem, "sudo sysctl -w fs.inotify.max_user_instances=1024\nto keep it",
		},
		"watches, in a VM": {
			func(f *Facts) { f.Kernel.InotifyWatches, f.InVM, f.Routes = 8192, true, nil },
			"inotify", Problem, "--privileged busybox sysctl -w fs.inotify.max_user_watches=524288",
		},
		"no memory cgroup":  {func(f *Facts) { f.Engine.MemoryLimit = false }, "cgroups", Problem, "cgroup_enable=memory"},
		"a full file table": {func(f *Facts) { f.Kernel.FilesMax = 1100 }, "open files", Problem, "fs.file-max=2097152"},
		"a low ulimit":      {func(f *Facts) { f.Kernel.ContainerFiles = 1024 }, "open files", Warning, "default-ulimits"},
		"a full disk":       {func(f *Facts) { f.Kernel.FreeDisk = units.MiB }, "disk", Problem, "kindlike prune"},
		"a tight disk":      {func(f *Facts) { f.Kernel.FreeDisk = units.GiB }, "disk", Warning, "kindlike prune"},
		"a small VM": {func(f *Facts) {
			f.Kernel.FreeMemory, f.Engine.MemTotal, f.InVM, f.Podman, f.Routes = 0, 512*units.MiB, true, true, nil
		}, "memory", Problem, "podman machine set --memory 1024"},
		"a VPN on the subnet": {
			routed("172.18.0.0/16"), "subnets", Problem, "docker network create --subnet 172.20.0.0/16 kind",
		},
		"a VPN around the subnet": {routed("172.16.0.0/12"), "subnets", Warning, "--subnet 100.80.0.0/16"},
		"a LAN among the pods":    {routed("10.244.3.0/24"), "subnets", Problem, "podSubnet"},
		"a remote engine":         {func(f *Facts) { f.Remote = true }, "subnets", Unknown, "there"},
		"a proxy on localhost": {
			proxied("u:secret@localhost:8888"), "proxies", Problem, "http://host.kindlike.internal:8888",
		},
		"a proxy on ::1": {proxied("socks5://[::1]:1080"), "proxies", Problem, "socks5://host.kindlike.internal:1080"},
	} {
		facts := healthy()
		test.change(&facts)
		for _, f := range Examine(facts) {
			leaks := strings.Contains(f.Detail+f.Remedy, "secret")
			if f.Check != test.check && f.Verdict != OK {
				t.Errorf("%s: also %+v", name, f)
			} else if f.Check == test.check && (f.Verdict != test.verdict || !strings.Contains(f.Remedy, test.remedy) || leaks) {
				t.Errorf("%s: got %+v", name, f)
			}
		}
	}
}

func TestParseRoutes(t *testing.T) {
	got := parseRoutes("Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\n" +
		"tun9\t000012AC\t00000000\t0001\t0\t0\t0\t0000FFFF\t0\t0\t0\n")
	if len(got) != 1 || got[0] != route("172.18.0.0/16", "tun9") {
		t.Errorf("got %v", got)
	}
}

func TestParseProbe(t *testing.T) {
	got := ParseProbe("== " + instancesFile + "\n128\n== " + filesFile + "\n5\t0\t90\n== " + memoryFile +
		"\nMemTotal: 9 kB\nMemAvailable:   2 kB\n== files\nunlimited\n== disk\n10 4096\n")
	want := Kernel{InotifyInstances: 128, FilesOpen: 5, FilesMax: 90, FreeMemory: 2048, FreeDisk: 40960}
	if got != want {
		t.Errorf("got %+v", got)
	}
}
