//go:build linux

package boot

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/images/agent/nettest"
	"github.com/kindlike/kindlike/images/agent/system"
)

// cadvisor v0.52.1 (fs/fs.go, getBtrfsMajorMinorIds) calls stat on the source of a btrfs mount.
func TestMappedDevicesAreFoundByName(t *testing.T) {
	root := t.TempDir()
	for path, content := range map[string]string{
		"sys/block/dm-0/dm/name": "luks-1f2e\n", "dev/dm-0": "first",
		"sys/block/dm-12/dm/name": "vg--a-root\n", "dev/dm-12": "second",
		"sys/block/dm-3/dm/name": "no-node\n", "dev/mapper/control": "control",
	} {
		if err := system.ReplaceFile(filepath.Join(root, path), []byte(content)); err != nil {
			t.Fatal(err)
		}
	}
	for range 2 {
		if err := linkMappedDevices(root+"/sys", root+"/dev"); err != nil {
			t.Fatal(err)
		}
	}
	var got []string
	entries, _ := os.ReadDir(root + "/dev/mapper") // A failure shows below.
	for _, entry := range entries {
		got = append(got, entry.Name()+"="+system.ReadOrEmpty(root+"/dev/mapper/"+entry.Name()))
	}
	if strings.Join(got, " ") != "control=control luks-1f2e=first vg--a-root=second" {
		t.Errorf("got %v", got)
	}
}

func TestTheHostsOwnDevicesAreLeftAlone(t *testing.T) {
	const own = "1 0 0:1 / / rw - overlay overlay rw\n2 1 0:2 / /dev rw,nosuid shared:3 - tmpfs tmpfs rw\n"
	for mount, want := range map[string]bool{
		"": false,
		"3 2 0:5 /mapper /dev/mapper rw - devtmpfs udev rw": true,
		"3 2 0:5 / /dev rw master:2 - devtmpfs udev rw":     true,
	} {
		if got := mountTable(system.ParseMounts(own + mount)).hasHostsDevices(); got != want {
			t.Errorf("with %q: got %v", mount, got)
		}
	}
}

func TestAUserNamespaceMountsSysfsThoughPartOfItIsCovered(t *testing.T) {
	const mountAsPod = `unshare --user --map-root-user --net --mount mount -t sysfs -o ro sysfs "$1"`
	trial := exec.Command("unshare", "--mount", "sh", "-c", mountAsPod, "sh", t.TempDir())
	if output, err := trial.CombinedOutput(); err != nil {
		t.Skipf("this needs root and user namespaces: %s", output)
	}
	const script = `mount -t tmpfs tmpfs /run
for sys in $(findmnt -nlt sysfs -o TARGET); do mount --bind /dev/null "$sys/kernel/uevent_seqnum"; done
if ` + mountAsPod + `; then echo "the cover makes no difference"; exit 1; fi
"$0"; ` + mountAsPod
	node := exec.Command("unshare", "--mount", "sh", "-ec", script, os.Args[0], t.TempDir())
	node.Env = append(os.Environ(), nettest.RoleVariable+"=spare-sysfs")
	if output, err := node.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}
