package containerdconfig

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
)

func TestSettingsAreReadFromEveryVersion(t *testing.T) {
	want := Settings{
		Root: "/data", Snapshotter: "native", SandboxImage: "pause:1",
		CNIBinDir: "/cni", RegistryDir: "/a", SystemdCgroups: true,
	}
	for _, text := range []string{`version = 2
root = "/data"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:1"
cni = {bin_dir = "/cni"}
registry = {config_path = "/a:/b"}
containerd.snapshotter = "native"
containerd.runtimes.runc.options.SystemdCgroup = true`, `version = 3
root = "/data"
[plugins."io.containerd.cri.v1.images"]
snapshotter = "native"
pinned_images.sandbox = "pause:1"
registry.config_path = "/a"
[plugins."io.containerd.cri.v1.runtime"]
cni = {bin_dir = "", bin_dirs = ["/cni", "/other"]}
containerd.default_runtime_name = "crun"
containerd.runtimes.crun.options.SystemdCgroup = true`} {
		if got, err := Read([]byte(text)); got != want || err != nil {
			t.Errorf("%.11s: got %+v, %v", text, got, err)
		}
	}
	got, err := Read([]byte(`disabled_plugins = ["cri"]`))
	if got != (Settings{Snapshotter: "overlayfs", CNIBinDir: "/opt/cni/bin", CRIDisabled: true}) || err != nil {
		t.Errorf("the defaults: got %+v, %v", got, err)
	}
}

func TestAHostsConfigHasItsSettings(t *testing.T) {
	text, err := ForHost(Settings{Root: "/data", Snapshotter: "native", SandboxImage: "p:1", RestrictOOMScores: true})
	if err != nil {
		t.Fatal(err)
	}
	s, err := Read(text)
	if s.Root != "/data" || s.Snapshotter != "native" || s.SandboxImage != "p:1" || !s.RestrictOOMScores || err != nil {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestPatch(t *testing.T) {
	const mirror = `plugins."io.containerd.grpc.v1.cri".registry.mirrors.a.endpoint = ["http://b"]`
	merging := func(text string) config.Cluster { return config.Cluster{ContainerdConfigPatches: []string{text}} }
	const operations = `[{"op": "add", "path": "/root", "value": "/b"}]`
	for want, cluster := range map[string]config.Cluster{
		"# kept":      {},
		`root = "/a"`: merging(`root = "/a"`),
		`root = "/b"`: {ContainerdConfigPatchesJSON6902: []string{operations}},
		`config_path = "/etc/containerd/certs.d"`: {RegistryPort: 5001},
		`config_path = ""`:                        merging(mirror),
		"[0]: has no effect":                      merging("version = 3"),
		"containerdConfigPatches[0]: ":            merging("= broken"),
		"keep one":                                {RegistryPort: 5001, ContainerdConfigPatches: []string{mirror}},
	} {
		patched, warnings, err := Patch([]byte("version = 2 # kept"), &cluster)
		if got := fmt.Sprint(string(patched), warnings, err); !strings.Contains(got, want) {
			t.Errorf("want %q, got %s", want, got)
		}
	}
}

func TestCredentialsAreNotShown(t *testing.T) {
	for text, kept := range map[string]string{
		"root = '/a' # comment":                  "# comment",
		"root = '/a'\n[auth]\npassword = 'hush'": "/a",
		"password = 'hush":                       "#",
	} {
		if got := Redacted([]byte(text)); strings.Contains(got, "hush") || !strings.Contains(got, kept) {
			t.Errorf("%q: got %q", text, got)
		}
	}
}
