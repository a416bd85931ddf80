package software

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// standIns take the place of a node's commands. An archive is the name of its image.
const standIns = `
ctr() {
  eval "last=\${$#}"
  case $* in
  *--help) ;;
  *"images import"*) cat "$last" >>images ;;
  *"images list"*) cat images ;;
  *"images tag"*) echo "$last" >>images ;;
  *"images label"*=) echo "unpin $5" >>events ;;
  *"images label"*) echo "pin $5" >>events ;;
  esac
}
systemctl() { echo "$*" >>events; }
`

// machine is a node in a directory, which has the staging root too.
type machine struct {
	node.Absent
	*WithT
	dir string
}

func (m machine) Run(ctx context.Context, command node.Command) error {
	args := slices.Clone(command.Args)
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], StagingRoot, m.dir+"/next")
	}
	args[2] = standIns + args[2]
	run := exec.CommandContext(ctx, args[0], args[1:]...)
	run.Dir, run.Stdin, run.Stdout, run.Stderr = m.dir, command.Stdin, command.Stdout, command.Stderr
	return run.Run()
}

func (m machine) write(name, content string) {
	path := filepath.Join(m.dir, name)
	m.Expect(os.MkdirAll(filepath.Dir(path), 0o755)).To(Succeed())
	m.Expect(os.WriteFile(path, []byte(content), 0o600)).To(Succeed())
}

func (m machine) lines(name string) []string {
	data, err := os.ReadFile(filepath.Join(m.dir, name))
	m.Expect(err).NotTo(HaveOccurred())
	return strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })
}

func newMachine(t *testing.T) machine {
	m := machine{WithT: NewWithT(t), dir: t.TempDir()}
	m.write("images", "")
	m.write("events", "")
	return m
}

// upgradeOf has a new kubelet, API server and kube-proxy, and the containerd and other images that the node has.
func upgradeOf(m machine, role config.Role) Upgrade {
	installed, files := bundle.Images{}, map[string]string{bundle.RootFS: ""}
	for _, each := range bundle.Roles {
		installed[each] = string(each) + ":old"
	}
	manifest := bundle.Manifest{FormatVersion: bundle.FormatVersion, Distribution: "kubeadm"}
	manifest.Images = maps.Clone(installed)
	manifest.Images[bundle.APIServer], manifest.Images[bundle.Proxy] = "apiserver:new", "proxy:new"
	for each, image := range manifest.Images {
		files[each.File()] = image + "\n"
	}
	for binary := range bundle.Binaries {
		files[binary] = "old"
	}
	text, err := json.Marshal(manifest)
	m.Expect(err).NotTo(HaveOccurred())
	files["bin/kubelet"], files["bundle.json"] = "new", string(text)
	var sums strings.Builder
	for name, content := range files {
		m.write("bundle/"+name, content)
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256([]byte(content)), name)
	}
	m.write("bundle/SHA256SUMS", sums.String())
	opened, err := bundle.Open(m.dir + "/bundle")
	m.Expect(err).NotTo(HaveOccurred())
	m.write("bin/kubelet", "old")
	m.write("bin/containerd", "old")
	return Upgrade{
		Bundle: opened, Version: kubeversion.Version{Minor: 35, Patch: "0"}, Role: role, Installed: installed,
		Binaries: map[string]string{"bin/kubelet": m.dir + "/bin/kubelet", "bin/containerd": m.dir + "/bin/containerd"},
		Files:    []tarstream.File{{Path: m.dir + "/version", Mode: 0o644, Data: []byte("v1.35.0")}},
	}
}

func TestStagingChangesNothingThatRunsAndBothHalvesMayBeRepeated(t *testing.T) {
	m := newMachine(t)
	u := upgradeOf(m, config.Worker)
	for _, kubelet := range []string{"old", "new"} {
		m.Expect(u.Stage(t.Context(), m)).To(Succeed())
		m.Expect(m.lines("bin/kubelet")).To(ConsistOf(kubelet))
		m.Expect(m.lines("images")).To(HaveEach("proxy:new"))
		m.Expect(filepath.Glob(m.dir + "/next/*/*.tar")).To(BeEmpty())

		m.Expect(u.Install(t.Context(), m)).To(Succeed())
		m.Expect(m.lines("bin/kubelet")).To(ConsistOf("new"))
		m.Expect(os.Stat(m.dir + "/bin/kubelet")).To(HaveField("Mode()", os.FileMode(0o755)))
		m.Expect(m.lines("version")).To(ConsistOf("v1.35.0"))
		m.Expect(m.dir + "/next").NotTo(BeAnExistingFile())
		m.Expect(m.lines("events")).To(BeEmpty())
	}
}

func TestANewContainerdIsRestarted(t *testing.T) {
	m := newMachine(t)
	u := upgradeOf(m, config.Worker)
	m.write("bin/containerd", "older")
	m.Expect(u.Stage(t.Context(), m)).To(Succeed())
	m.Expect(m.lines("events")).To(BeEmpty())
	m.Expect(u.Install(t.Context(), m)).To(Succeed())
	m.Expect(m.lines("events")).To(ConsistOf("try-restart containerd.service"))
}

func TestAHostKeepsTheArchivesAndReleasesOnlyTheOldControlPlane(t *testing.T) {
	m := newMachine(t)
	u := upgradeOf(m, config.ControlPlane)
	u.ArchiveDir = m.dir + "/archives"
	m.write("images", "users:own\n")
	m.Expect(u.Stage(t.Context(), m)).To(Succeed())
	m.Expect(u.Install(t.Context(), m)).To(Succeed())
	m.Expect(m.lines("events")).To(ConsistOf("pin apiserver:new", "pin proxy:new", "unpin "+u.Installed[bundle.APIServer]))
	m.Expect(m.lines("archives/" + filepath.Base(bundle.APIServer.File()))).To(ConsistOf("apiserver:new"))
}

func TestImagesGetTheNamesByWhichTheyWouldBePulled(t *testing.T) {
	m := newMachine(t)
	images := bundle.Images{bundle.Pause: "r:5000/pause:1", bundle.CoreDNS: "r:5000/dns:1", bundle.Etcd: "r:5000/etcd:1"}
	m.write("archives/pause.tar", "r:5000/pause:1\n")
	m.write("archives/dns.tar", "r:5000/dns:1\n")
	m.Expect(Import{
		Dir: m.dir + "/archives", Images: images, SandboxImage: "other/pause:3",
		// A worker has no etcd.
		ListImages: "echo r:5000/pause:1 r:5000/dns:2 r:5000/etcd:2 r:5000/unknown:1",
	}.Run(t.Context(), m)).To(Succeed())
	m.Expect(m.lines("images")).To(ConsistOf("r:5000/pause:1", "other/pause:3", "r:5000/dns:1", "r:5000/dns:2"))
}
