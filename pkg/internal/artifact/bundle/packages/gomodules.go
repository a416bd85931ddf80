package packages

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/mod/modfile"

	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/artifact/hostcmd"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// module is a go.mod below images, whose tools are the binaries to compile.
type module struct {
	// dir defaults to "parts", all of which goes into the key of every bundle.
	dir               string
	name, description string
	// ownBinaries are main packages of our own, each one file in images/parts.
	ownBinaries []string
}

// nodeModule holds every binary that can share its dependencies, so that they compile once.
var nodeModule = module{
	name: "node", description: "containerd, CoreDNS and friends", ownBinaries: []string{"coredns", "pause"},
}

// etcdModule has the minor version of etcd that kubeadm writes flags for.
func (s *Source) etcdModule() module {
	if s.version.Minor < 34 {
		return module{name: "etcd-3.5", description: "etcd"}
	}
	return module{name: "etcd-3.6", description: "etcd"}
}

// buildFlags leave out debugging data, which nobody reads, and snapshotters that need more than Go.
var buildFlags = []string{
	"-gcflags=all=-dwarf=false", "-tags=no_btrfs,no_devmapper,no_zfs,grpcnotrace", "-ldflags=-s -w",
}

func (m module) files() map[string][]byte {
	base := cmp.Or(m.dir, "parts") + "/" + m.name
	files := map[string][]byte{"go.mod": embedded.Read(base + ".mod"), "go.sum": embedded.Read(base + ".sum")}
	for _, binary := range m.ownBinaries {
		files[binary+"/main.go"] = embedded.Read("parts/" + binary + ".go.txt")
	}
	return files
}

// versionOf returns the version at which the module requires another.
func (m module) versionOf(path string) (string, error) {
	parsed, err := modfile.Parse(m.name, m.files()["go.mod"], nil)
	if err != nil {
		return "", err
	}
	for _, required := range parsed.Require {
		if required.Mod.Path == path {
			return required.Mod.Version, nil
		}
	}
	return "", fmt.Errorf("%s.mod does not require %s", m.name, path)
}

// compile returns the directory of the module's binaries.
func (s *Source) compile(ctx context.Context, m module) (string, error) {
	entry := fmt.Sprintf("parts/%s-%s-%s", m.name, s.arch, cache.Key(fmt.Sprintf("%s %s", m.files(), buildFlags)))
	dir, err := s.cache.Fill(ctx, entry, func(dir string) error {
		for name, data := range m.files() {
			path := filepath.Join(dir, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)); err != nil {
				return err
			}
		}
		return s.cache.Report.Measured("Compiling "+m.description, func(meter *progress.Meter) error {
			return s.buildTools(ctx, dir, meter)
		})
	})
	return filepath.Join(dir, "bin"), err
}

func (s *Source) buildTools(ctx context.Context, dir string, meter *progress.Meter) error {
	goOnTools := func(args ...string) hostcmd.Command {
		return hostcmd.Go(dir, s.arch, slices.Concat(args, buildFlags, []string{"tool"})...)
	}
	var done, total int
	list := goOnTools("list", "-deps", "-f={{if .Stale}}{{.ImportPath}}{{end}}")
	list.Stdout = lineCounter(func(lines int) { total += lines })
	if err := list.Run(ctx); err != nil {
		return err
	}
	build := goOnTools("build", "-v", "-o=bin/")
	build.Stderr = lineCounter(func(lines int) {
		done = min(done+lines, total)
		meter.Count(done, total, "packages")
	})
	return build.Run(ctx)
}

// lineCounter is a writer that reports how many lines each write ends.
type lineCounter func(lines int)

func (count lineCounter) Write(p []byte) (int, error) {
	count(bytes.Count(p, []byte("\n")))
	return len(p), nil
}
